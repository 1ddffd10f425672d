"""The regression boosting tree: example 8.2 of Li Hang's Statistical Learning Methods.

The book rounds between stages, so its sums of squares differ in the second decimal.
"""

import pandas as pd

import dboost


def main() -> None:
    y = [5.56, 5.70, 5.91, 6.40, 6.80, 7.05, 8.90, 8.70, 9.00, 9.05]
    rows = pd.DataFrame({"x": range(1, 11), "y": y})
    model = dboost.train(rows, "y", method="residual", max_depth=1, n_estimators=6)

    nodes = model.trees_to_frame().pivot(index="stage", columns="node")
    table = pd.DataFrame(
        {
            "split": nodes["threshold", 0],
            "left": nodes["value", 1],
            "right": nodes["value", 2],
            "squares": [((y - fitted) ** 2).sum() for fitted in model.staged_predict(rows)],
        }
    )
    print(table.reset_index().to_string(index=False))


if __name__ == "__main__":
    main()
