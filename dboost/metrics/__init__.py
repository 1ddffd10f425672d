"""Figures of merit over all rows, however the rows are divided among workers."""

from collections.abc import Sequence

from dboost.errors import InputError, suggestion
from dboost.losses import Loss, resolve_loss
from dboost.losses.custom import AbsentLoss, CustomLoss
from dboost.metrics.base import Metric, figures
from dboost.metrics.curves import CurveArea
from dboost.metrics.means import Accuracy, MeanLoss, Ndcg, RSquared, likeliest_classes

__all__ = ["Metric", "figures", "likeliest_classes", "reported_metrics", "resolve_metrics"]

# The metrics that are the mean of a loss: its name, and the factor that undoes its half.
_MEANS = {
    "rmse": ("squared_error", 2),
    "mae": ("absolute_error", 1),
    "pinball": ("quantile", 1),
    "huber": ("huber", 1),
    "poisson_deviance": ("poisson", 2),
    "gamma_deviance": ("gamma", 2),
    "tweedie_deviance": ("tweedie", 2),
    "log_loss": ("log_loss", 1),
    "exponential": ("exponential", 1),
}
_BY_TASK = {
    "regression": (
        *("rmse", "mae", "r2", "pinball", "huber"),
        *("poisson_deviance", "gamma_deviance", "tweedie_deviance"),
    ),
    "classification": ("log_loss", "exponential", "accuracy", "auc", "average_precision"),
    "ranking": ("ndcg",),
}
_REPORTED = {
    "regression": ("rmse", "mae", "r2"),
    "classification": ("log_loss", "accuracy", "auc", "average_precision"),
    "ranking": ("ndcg@1", "ndcg@5", "ndcg@10", "ndcg"),
}


def resolve_metrics(names: Sequence[str] | None, loss: Loss) -> tuple[Metric, ...]:
    """The named metrics, or the loss's own, for a model trained with `loss`."""
    loss = resolve_loss(loss)
    names = [names] if isinstance(names, str) else names
    return tuple(_metric(name, loss) for name in dict.fromkeys(names or loss.default_metrics))


def reported_metrics(loss: Loss) -> tuple[Metric, ...]:
    """The loss's own metric, where its code is at hand, and then the usual ones of its task."""
    loss = resolve_loss(loss)
    own = () if isinstance(loss, AbsentLoss) else loss.default_metrics
    return resolve_metrics([*own, *_REPORTED[loss.task]], loss)


def _metric(text: str, loss: Loss) -> Metric:
    custom = isinstance(loss, CustomLoss | AbsentLoss)
    if custom and text == loss.name:
        return MeanLoss(text, loss, loss)
    name, mark, setting = text.partition("@" if text.startswith("ndcg") else ":")
    known = _BY_TASK[loss.task] + ((loss.name,) if custom else ())
    if name not in _BY_TASK[loss.task]:
        advice = suggestion(name, known) or f" Choose among {', '.join(known)}."
        raise InputError(f"There is no metric {text!r} for {loss.task}.{advice}")
    if name == "ndcg":
        if mark and not (setting.isdecimal() and len(setting) < 10 and int(setting) > 0):
            raise InputError(f"The cut in {text!r} must be a positive whole number: ndcg@10.")
        return Ndcg(text, int(setting) if mark else None)
    if name in _MEANS:
        loss_name, factor = _MEANS[name]
        own = loss.name == loss_name and not mark and not custom
        measure = loss if own else resolve_loss(loss_name + mark + setting)
        return MeanLoss(text, loss, measure, factor, root=name == "rmse")
    if mark:
        raise InputError(f"The metric {name} takes no parameter, but got {setting!r}.")
    if name == "r2":
        return RSquared(loss)
    return Accuracy(loss) if name == "accuracy" else CurveArea(name, loss)
