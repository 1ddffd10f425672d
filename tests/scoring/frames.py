"""DataFrames that a random model reads as given encoded values."""

import numpy as np
import pandas as pd

from tests.model.random_models import FEATURES


def frame_of(values, features=FEATURES):
    columns = {}
    for feature, column in zip(features, values.T, strict=True):
        if feature.categories:
            column = [None if np.isnan(x) else feature.categories[int(x)] for x in column]
        columns[feature.name] = column
    return pd.DataFrame(columns)
