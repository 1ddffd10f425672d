"""Exports scored by the real LightGBM, XGBoost and onnxruntime, and rows that probe every split."""

import lightgbm
import numpy as np
import onnx
import onnxruntime
import xgboost

from dboost.export import export_bytes
from dboost.model.predictor import Predictor
from dboost.model.tree import NUMERIC


def load(ensemble, format):
    content = export_bytes(ensemble, format)
    if format == "lightgbm":
        return lightgbm.Booster(model_str=content.decode())
    if format == "xgboost":
        return xgboost.Booster({"nthread": 1}, model_file=bytearray(content))
    onnx.checker.check_model(content, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def predict_in(format, ensemble, values, offset=None):
    """Values, or a column of probabilities for each class."""
    runtime = load(ensemble, format)
    if format == "onnx":
        inputs = {"features": values} | ({} if offset is None else {"offset": offset[:, None]})
        return runtime.run(["probabilities" if ensemble.classes else "prediction"], inputs)[0]
    if format == "lightgbm":
        columns = values if offset is None else np.column_stack([values, offset])
        result = runtime.predict(columns, num_threads=1)
    else:
        if offset is not None and ensemble.n_outputs > 1:
            offset = np.tile(offset[:, None], ensemble.n_outputs)
        result = runtime.inplace_predict(values, base_margin=offset)
    return np.column_stack([1 - result, result]) if len(ensemble.classes or ()) == 2 else result


def predict_here(ensemble, values, offset=None):
    raw = np.array(ensemble.intercept)[:, None] + np.zeros(len(values))
    raw += 0 if offset is None else offset
    Predictor(ensemble.features, ensemble.stages).add_scores(values, raw)
    return ensemble.loss.inverse_link(raw)


def probing_values(ensemble, format, n_rows=1500):
    """Values on each threshold and one step either side, in the runtime's precision."""
    rng = np.random.default_rng(0)
    dtype = np.float32 if format == "xgboost" else np.float64
    trees = [tree for stage in ensemble.stages for tree in stage.trees]
    columns = []
    for index, feature in enumerate(ensemble.features):
        on = [t.threshold[(t.feature == index) & (t.set_start == NUMERIC)] for t in trees]
        on = np.concatenate([[-np.inf, 0, np.inf], *on]).astype(dtype)
        choices = np.concatenate([on, np.nextafter(on, -np.inf), np.nextafter(on, np.inf)])
        if format == "lightgbm":  # it reads all smaller values as zero
            choices = np.where(np.abs(choices) < 1e-34, np.sign(choices) * 1e-34, choices)
        column = rng.choice(
            np.arange(len(feature.categories)) if feature.categories else choices, n_rows
        )
        columns.append(np.where(rng.random(n_rows) < 0.1, np.nan, column))
    return np.column_stack(columns).astype(np.float64)


def assert_agrees(format, ensemble, values, offset=None):
    expected = predict_here(ensemble, values, offset)
    tolerance = 1e-5 if format == "xgboost" else 1e-10
    np.testing.assert_allclose(
        predict_in(format, ensemble, values, offset), expected, rtol=tolerance, atol=tolerance
    )
