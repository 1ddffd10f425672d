"""Forward stagewise additive modelling: the one loop behind every method."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from dboost.boosting.grower import Grower
from dboost.boosting.rules import AdaBoostRule, GradientRule
from dboost.boosting.stage_search import choose_sizes
from dboost.boosting.stopping import Stopper
from dboost.crew import Crew
from dboost.errors import InputError
from dboost.metrics import Metric, figures
from dboost.model.ensemble import Ensemble, Stage
from dboost.protocol import Advance, Basis, Measure, Plan, Reading, Rows


def boost(rows: Rows, plan: Plan, ensemble: Ensemble, crew: Crew) -> Generator[Stage, None, None]:
    """The stages that follow `ensemble`, whose scores the rows must hold.

    If its last stage was added but not yet measured, that one comes first.
    """
    settings, stages = plan.settings, list(ensemble.stages)
    reading = rows.ask(Advance(None, None))
    if stages and "train_loss" not in stages[-1].record:
        stages[-1] = _measured(stages[-1], reading, rows, plan)
        yield stages[-1]

    grower, stopper = Grower(rows, plan, crew), Stopper(plan, stages)
    rule = (AdaBoostRule if plan.votes else GradientRule)(rows, plan, grower.trees)
    while not stopper.is_over:
        grower.finished_record = stages[-1].record if stages else None
        targets = rule.targets(len(stages), reading)
        sizes = choose_sizes(rows, grower, rule, targets, settings)
        forest = grower.grow(targets, replace(settings, **sizes) if sizes else settings)  # type: ignore[arg-type]
        if (term := rule.term(forest, stages)) is None:
            return
        stage = Stage(tuple(term.trees), term.weight, term.record | sizes)
        step = Basis(term.basis.routing, term.weight * term.basis.values)
        reading = rows.ask(Advance(stage, step))
        stages.append(_measured(stage, reading, rows, plan))
        stopper.see(stages[-1])
        yield stages[-1]


def _measure_again(rows: Rows, name: str, metrics: Sequence[Metric]) -> Any:
    return rows.ask(Measure(name, tuple(metrics)))


def _measured(stage: Stage, reading: Reading, rows: Rows, plan: Plan) -> Stage:
    loss, weight = reading["loss"]
    record = {"train_loss": float(loss) / float(weight)}
    for name in ("train", "validation", "test"):
        if name in reading:
            found = figures(plan.metrics, reading[name], partial(_measure_again, rows, name))
            record |= {f"{name}_{metric}": figure for metric, figure in found.items()}
    if plan.settings.early_stopping_rounds and "validation" not in reading:
        raise InputError("No rows were held out for early stopping. Raise validation.")
    return Stage(stage.trees, stage.weight, record | dict(stage.record))
