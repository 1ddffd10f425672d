"""The options that shape a model, with every default decided."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    """Fields mean what the options of the same name mean. None of them says where a run is."""

    method: str
    criterion: str
    line_search: bool
    stage_search: Mapping[str, Sequence[int]] | None
    stage_folds: int
    n_estimators: int
    learning_rate: float
    max_depth: int
    max_leaf_nodes: int | None
    min_samples_leaf: int
    min_samples_split: int
    min_child_weight: float
    min_split_gain: float
    reg_lambda: float
    reg_alpha: float
    split_noise: float
    monotone_constraints: Mapping[str, int] | None
    interaction_constraints: Sequence[Sequence[str]] | None
    subsample: float
    sampling: str
    colsample_bytree: float
    colsample_bynode: float
    random_state: int
    early_stopping_rounds: int | None

    @property
    def samples_by_gradient(self) -> bool:
        return self.sampling == "mvs" and self.subsample < 1

    def candidates(self, name: str) -> Sequence[int]:
        """The values that a size option takes: those that are searched, or else its own."""
        return (self.stage_search or {}).get(name, [getattr(self, name)])
