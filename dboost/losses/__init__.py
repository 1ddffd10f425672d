"""The losses that training minimises, and the base class for one of your own."""

from collections.abc import Mapping
from typing import Any

from dboost.errors import InputError, suggestion
from dboost.losses.base import Loss, Scored
from dboost.losses.classification import Exponential, LogLoss
from dboost.losses.custom import AbsentLoss, CustomLoss
from dboost.losses.deviance import Gamma, Poisson, Tweedie
from dboost.losses.ranking import LambdaRank
from dboost.losses.regression import AbsoluteError, Huber, Quantile, SquaredError

__all__ = [
    "AbsoluteError",
    "Exponential",
    "Gamma",
    "Huber",
    "LambdaRank",
    "LogLoss",
    "Loss",
    "Poisson",
    "Quantile",
    "Scored",
    "SquaredError",
    "Tweedie",
    "resolve_loss",
    "restore_loss",
]

_BUILT_IN: dict[str, type[Loss]] = {
    kind.name: kind
    for kind in (
        *(SquaredError, AbsoluteError, Huber, Quantile),
        *(Poisson, Gamma, Tweedie),
        *(LogLoss, Exponential, LambdaRank),
    )
}
_CUSTOM_LINKS = {
    "regression": ("identity", "log", None),
    "classification": ("logit", "half_logit", None),
}


def resolve_loss(loss: str | Loss) -> Loss:
    """The loss that a name such as "quantile:0.9", or a user's object, stands for."""
    if isinstance(loss, str):
        return _from_text(loss)
    if isinstance(loss, type) and issubclass(loss, Loss):
        raise InputError(f"loss takes an object, not a class: write {loss.__name__}().")
    if not isinstance(loss, Loss):
        raise InputError(f"loss must be a name or a dboost.Loss, not a {type(loss).__name__}.")
    ours = type(loss) in (*_BUILT_IN.values(), CustomLoss, AbsentLoss)
    return loss if ours else CustomLoss(loss)


def restore_loss(description: Mapping[str, Any]) -> Loss:
    """The inverse of `Loss.describe`. A user's loss comes back without its code."""
    if not isinstance(description, Mapping) or not isinstance(description.get("name"), str):
        raise InputError("The loss has no name.")
    settings = dict(description)
    name = settings.pop("name")
    if settings.get("custom"):
        task, link = settings.get("task"), settings.get("link")
        if link not in _CUSTOM_LINKS.get(str(task), ()):
            raise InputError(f"The custom loss {name!r} has an unknown task or link.")
        return AbsentLoss(name, settings["task"], link)
    kind = _built_in(name)
    if set(settings) != {kind.parameter} - {None}:
        raise InputError(f"The {name} loss does not take the parameters {sorted(settings)}.")
    return kind(**settings)


def _built_in(name: str) -> type[Loss]:
    if name not in _BUILT_IN:
        advice = suggestion(name, _BUILT_IN) or f" The losses are {', '.join(_BUILT_IN)}."
        raise InputError(f"Unknown loss {name!r}.{advice}")
    return _BUILT_IN[name]


def _from_text(text: str) -> Loss:
    name, colon, setting = text.partition(":")
    kind = _built_in(name)
    if not colon:
        return kind()
    if kind.parameter is None:
        raise InputError(f"The {name} loss takes no parameter, but got {setting!r}.")
    try:
        number = float(setting)
    except ValueError:
        raise InputError(f"The parameter of {name} must be a number, not {setting!r}.") from None
    return kind(**{kind.parameter: number})
