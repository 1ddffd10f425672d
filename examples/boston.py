"""A boosting tree on Boston housing, whose every stage picks its tree by cross-validation.

The data comes with the package mlxtend. Its column B is derived from the share of Black
residents, so the set is used only to reproduce this classic example.
"""

import pandas as pd
from mlxtend.data import boston_housing_data
from sklearn.model_selection import train_test_split

import dboost

COLUMNS = [
    *("CRIM", "ZN", "INDUS", "CHAS", "NOX", "RM", "AGE"),
    *("DIS", "RAD", "TAX", "PTRATIO", "B", "LSTAT"),
]
STAGES, FOLDS = 30, 10
GRID = {"max_depth": [1, 2, 3, 4], "min_samples_leaf": [1, 2, 3, 4], "min_samples_split": [2, 3, 4]}


def read_houses() -> list[pd.DataFrame]:
    """Training and test rows. MEDV is a tract's median home value, in thousands of dollars."""
    features, values = boston_housing_data()
    houses = pd.DataFrame(features, columns=COLUMNS).assign(MEDV=values)
    return train_test_split(houses, test_size=0.3, random_state=3)


def fit(rows: pd.DataFrame, n_stages: int = STAGES) -> dboost.Model:
    return dboost.train(
        rows,
        "MEDV",
        method="residual",
        n_estimators=n_stages,
        stage_search=GRID,
        stage_folds=FOLDS,
        max_bins=len(rows),  # a bin for each value, so that splits are exact
    )


def main() -> None:
    training, test = read_houses()
    model = fit(training)
    errors = [((test["MEDV"] - fitted) ** 2).mean() for fitted in model.staged_predict(test)]
    print(model.history[list(GRID)].assign(test_mse=errors).to_string())
    print(f"Test MSE: {errors[-1]:.2f}")


if __name__ == "__main__":
    main()
