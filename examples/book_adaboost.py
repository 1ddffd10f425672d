"""AdaBoost with stumps: example 8.1 of Li Hang's Statistical Learning Methods.

The book rounds between stages, so it has 0.7514 for the last coefficient.
"""

import pandas as pd

import dboost


def main() -> None:
    rows = pd.DataFrame({"x": range(10), "y": [1, 1, 1, -1, -1, -1, 1, 1, 1, -1]})
    model = dboost.train(rows, "y", method="adaboost", n_estimators=3)

    nodes = model.trees_to_frame().pivot(index="stage", columns="node")
    table = pd.DataFrame(
        {
            "split": nodes["threshold", 0],
            "left": nodes["value", 1].astype(int),
            "right": nodes["value", 2].astype(int),
            "error": model.history["error"],
            "beta": model.stage_weights,
            "mistakes": [(labels != rows["y"]).sum() for labels in model.staged_predict(rows)],
        }
    )
    print(table.reset_index().to_string(index=False))


if __name__ == "__main__":
    main()
