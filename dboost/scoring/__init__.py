"""A fitted model as users meet it: predictions, explanations and files."""

from dboost.scoring.model import Model, load

__all__ = ["Model", "load"]
