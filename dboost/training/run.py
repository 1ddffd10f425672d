"""One call's training: plan it, find the intercept, and follow the stages as they arrive."""

import hashlib
from collections.abc import Mapping
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

from dboost.boosting.intercept import find_intercept
from dboost.boosting.stopping import Stopper
from dboost.data import storage
from dboost.errors import InputError, TrainingInterrupted
from dboost.metrics import Metric, resolve_metrics
from dboost.model import format
from dboost.model.ensemble import Ensemble, Stage
from dboost.options import Options
from dboost.protocol import Holdout, Plan
from dboost.scoring import Model
from dboost.settings import Settings
from dboost.training.checkpoints import Checkpoint, changed_options
from dboost.training.dataset import Dataset
from dboost.training.defaults import choose_schedule
from dboost.training.objective import choose_objective
from dboost.training.precision import choose_packing
from dboost.training.progress import Reporter


@dataclass(frozen=True)
class StageReport:
    """What a callback is given after each stage."""

    stage: int  # how many there are so far
    metrics: Mapping[str, float | int]  # the stage's row of the history
    _start: Ensemble
    _stages: list[Stage]

    @cached_property
    def model(self) -> Model:
        return Model(replace(self._start, stages=tuple(self._stages[: self.stage])))


class Trainer:
    def __init__(
        self, dataset: Dataset, options: Options, initial: Ensemble | None, reporter: Reporter
    ) -> None:
        self._dataset, self.options, self._reporter = dataset, options, reporter
        self._initial = initial
        self.objective = choose_objective(dataset.survey, options, initial)
        self.schedule = choose_schedule(dataset.survey, self.objective, options)
        self.metrics: tuple[Metric, ...] = resolve_metrics(options.metrics, self.objective.loss)
        if initial is not None:
            self._check_initial(initial)
        self._validation = None
        if options.validation is not None and not isinstance(options.validation, float):
            self._validation = dataset.survey_validation(options.validation)
            self.objective.check_validation(self._validation.target)
        self._was_stopped = False

    def fit(self, test: Holdout | None = None) -> Ensemble:
        """Train as scheduled. Rows in `test` are only measured."""
        settings, share = self.schedule.settings, self.schedule.held_out
        tested = (test,) if test else ()
        validated = (Holdout("validation", 0.0, share),) if share else ()
        if not self.schedule.refits:
            return self._run("training", settings, (*validated, *tested))
        searched = self._run("search", settings, (*validated, *tested))
        n_initial = len(self._initial.stages) if self._initial else 0
        if self._was_stopped or len(searched.stages) == n_initial:
            return searched
        # More rows bear more stages.
        n_stages = n_initial + round((len(searched.stages) - n_initial) / (1 - share))
        final = replace(settings, n_estimators=n_stages, early_stopping_rounds=None)
        return self._run("training", final, tested)

    def _run(self, name: str, settings: Settings, holdouts: tuple[Holdout, ...]) -> Ensemble:
        options, site = self.options, self._dataset.site
        start = self._start(settings, holdouts)
        plan = self._plan(settings, holdouts, start)
        checkpoint = None
        if options.checkpoint is not None:
            checkpoint = Checkpoint(options.checkpoint, name, self._dataset.options.storage_options)
        if earlier := (checkpoint and checkpoint.resume(start)) or self._initial:
            stages = earlier.stages[: settings.n_estimators]
            start = replace(start, intercept=earlier.intercept, stages=stages)
        stopper = Stopper(plan, start.stages)
        if not stopper.is_over:
            site.begin(plan, start)
            self._dataset.hold()
            if not earlier:
                intercept = find_intercept(site, plan, start.roles.offset is not None)
                start = replace(start, intercept=intercept)
                site.begin(plan, start)
            start = self._follow(name, plan, start, stopper, checkpoint)
        return replace(start, stages=start.stages[: stopper.n_kept])

    def _follow(
        self,
        name: str,
        plan: Plan,
        start: Ensemble,
        stopper: Stopper,
        checkpoint: Checkpoint | None,
    ) -> Ensemble:
        stages, settings = list(start.stages), plan.settings
        is_open_ended = settings.early_stopping_rounds and self.options.n_estimators is None
        total = None if is_open_ended else settings.n_estimators
        self._reporter.phase(name, len(stages), total)
        try:
            with closing(self._dataset.site.stages()) as arriving:
                for stage in arriving:
                    stages.append(stage)
                    stopper.see(stage)
                    self._reporter.stage(name, len(stages), total, stage.record)
                    if checkpoint and checkpoint.is_due:
                        checkpoint.save(replace(start, stages=tuple(stages)))
                    if not self.options.callbacks:
                        continue
                    report = StageReport(len(stages), dict(stage.record), start, stages)
                    if any([call(report) for call in self.options.callbacks]):  # noqa: C419
                        self._was_stopped = True
                        break
        except KeyboardInterrupt:
            model = Model(replace(start, stages=tuple(stages))) if stages else None
            raise TrainingInterrupted(self._how_to_go_on(len(stages)), model) from None
        finally:
            if checkpoint and stages:
                checkpoint.save(replace(start, stages=tuple(stages)))
        return replace(start, stages=tuple(stages))

    def _how_to_go_on(self, n_stages: int) -> str:
        if n_stages == 0:
            return "Interrupted before the first stage."
        if (folder := self.options.checkpoint) is None:
            advice = "Pass this exception's `model` as init_model to go on."
        else:
            advice = f"Run the same call again to go on from {storage.redact(folder)}."
        return f"Interrupted after {n_stages} stages. {advice}"

    def _start(self, settings: Settings, holdouts: tuple[Holdout, ...]) -> Ensemble:
        """The model without its intercept and stages."""
        survey, objective = self._dataset.survey, self.objective
        weights = objective.class_weights
        shares = [holdout.high for holdout in holdouts if holdout.name == "validation"]
        recorded = asdict(settings) | {
            "max_bins": self._dataset.options.max_bins,
            "class_weight": None if weights is None else weights.tolist(),
            "validation": self._validation.fingerprint
            if self._validation
            else max(shares, default=None),
            "metrics": self.options.metrics,
        }
        summary: dict[str, Any] = {
            "n_rows": survey.n_rows,
            "n_skipped": survey.n_skipped,
            "missing": list(survey.missing),
            "fingerprint": survey.fingerprint,
        }
        start = Ensemble(
            survey.recipe.binning.features,
            survey.recipe.roles,
            objective.loss,
            objective.classes,
            (0.0,) * objective.loss.n_outputs(len(objective.classes or ())),
            options={name: value for name, value in recorded.items() if value is not None},
            summary=summary,
        )
        if (initial := self._initial) is None:
            return start
        # Going on with the same rows and options leaves no mark, so that 5 + 5 stages equal 10.
        if initial.summary.get("fingerprint") != survey.fingerprint or changed_options(
            initial, start
        ):
            digest = hashlib.blake2b(format.dumps(initial), digest_size=16).hexdigest()
            summary["origin"] = {"model": digest, "n_stages": len(initial.stages)}
        elif "origin" in initial.summary:
            summary["origin"] = initial.summary["origin"]
        return start

    def _plan(self, settings: Settings, holdouts: tuple[Holdout, ...], start: Ensemble) -> Plan:
        survey, objective = self._dataset.survey, self.objective
        weights = objective.class_weights
        validation_parts = self._validation.parts if self._validation else ()
        return Plan(
            settings=settings,
            loss=objective.loss,
            metrics=self.metrics,
            binning=survey.recipe.binning,
            packing=choose_packing(survey, objective, settings),
            n_rows=survey.n_rows,
            largest_weight=survey.largest_weight * (1.0 if weights is None else weights.max()),
            n_classes=len(objective.classes or ()),
            class_values=objective.class_values,
            class_weights=weights,
            holdouts=holdouts,
            validation_parts=frozenset(part.id for part in validation_parts),
            measures_training_rows=bool(
                self.options.metrics and not holdouts and not validation_parts
            ),
            first_compared_stage=start.summary.get("origin", {}).get("n_stages", 0),
            least_progress=self.schedule.least_progress,
            capacity=self._dataset.site.capacity,
        )

    def _check_initial(self, initial: Ensemble) -> None:
        features = self._dataset.survey.recipe.binning.features
        if len(features) != len(initial.features) or any(
            (new.name, new.kind, new.categories[: len(old.categories)])
            != (old.name, old.kind, old.categories)
            for new, old in zip(features, initial.features, strict=True)
        ):
            raise InputError("The Dataset's features are not init_model's: pass it to prepare too.")
        was, now = initial.loss.describe(), self.objective.loss.describe()
        if (initial.loss.task, initial.loss.link) != (
            self.objective.loss.task,
            self.objective.loss.link,
        ):
            raise InputError(
                f"init_model's scores are for the {was['name']} loss, and do not fit {now['name']}."
            )
        if (n_stages := len(initial.stages)) > self.schedule.settings.n_estimators:
            raise InputError(
                f"init_model has {n_stages} stages, and n_estimators is the total: raise it."
            )
