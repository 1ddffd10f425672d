"""A model as a file that another library can score."""

from importlib.util import find_spec

from dboost.errors import DboostError, InputError, suggestion
from dboost.export.lightgbm_text import lightgbm_text
from dboost.export.xgboost_json import xgboost_json
from dboost.model.ensemble import Ensemble

FORMATS = ("lightgbm", "xgboost", "onnx")


def export_bytes(ensemble: Ensemble, format: str) -> bytes:
    """The file's content. Raises InputError if the format cannot hold the model."""
    if format not in FORMATS:
        advice = suggestion(str(format), FORMATS) or f" The formats are {', '.join(FORMATS)}."
        raise InputError(f"Unknown export format {format!r}.{advice}")
    if ensemble.loss.link is None:
        raise InputError(
            f"The loss {ensemble.loss.name!r} has its own inverse_link, which no exported file "
            "can hold. Without that method, the model and its export both predict raw scores."
        )
    if format == "lightgbm":
        return lightgbm_text(ensemble).encode()
    if format == "xgboost":
        return xgboost_json(ensemble).encode()
    if find_spec("onnx") is None:
        raise DboostError("Export to ONNX needs the onnx package: pip install 'dboost[onnx]'.")
    from dboost.export.onnx_graph import onnx_graph

    return bytes(onnx_graph(ensemble).SerializeToString())
