"""What the estimators share: the options as parameters, and the calls of `train` and the model."""

import copy
import inspect
import textwrap
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from dboost.arrays import Array, Floats
from dboost.data.threads import local_capacity
from dboost.errors import InputError
from dboost.estimators import tables
from dboost.losses import Loss, resolve_loss
from dboost.options import DEFAULTS, SPECS, Options, parse_options
from dboost.scoring import Model
from dboost.scoring.lazy import is_lazy
from dboost.scoring.rows import native
from dboost.training import train

# The argument of `fit` that can stand in for each option that names a column.
_ARGUMENTS = {"weight": "sample_weight", "group": "group"}


class _Secrets(dict[str, Any]):
    """A dict that shows its keys only."""

    def __repr__(self) -> str:
        return repr(dict.fromkeys(self, "***"))


class Boosting(BaseEstimator, Options):  # type: ignore[misc]
    """Inherits its constructor from `Options`, which is how editors see every option."""

    _task: ClassVar[str]
    _default_loss: ClassVar[str]
    model_: Model

    def __init_subclass__(cls, **settings: Any) -> None:
        super().__init_subclass__(**settings)
        if "_task" in vars(cls):
            cls.__doc__ = f"{inspect.cleandoc(cls.__doc__ or '')}\n\n{_describe_options()}"

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train on X and y, which are matched by position. Each stage is measured on `X_val`.

        X is a NumPy array, a SciPy sparse matrix, a pandas or Polars DataFrame, an Arrow table,
        or a Dask array or DataFrame.
        """
        vectors = {"target": y, "weight": sample_weight}
        return self._fit(X, vectors, X_val, {"target": y_val, "weight": sample_weight_val})

    def predict(self, X: Any) -> Any:
        """Each row's value, label or ranking score. The result is lazy if X is."""
        return self._answer(Model.predict, X)

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """Yield what `predict` would give after each stage. The rows are read into memory."""
        X = self._model_columns(X)
        dense = X.toarray() if sparse.issparse(X) else X
        return self.model_.staged_predict(dense, n_jobs=self.n_jobs)

    @property
    def feature_importances_(self) -> Floats:
        """Each column's share of the total gain of the splits."""
        check_is_fitted(self)
        gains = dict.fromkeys(self._columns, 0.0)
        for feature, gain in self.model_.feature_importances().items():
            column = str(feature)
            while column not in gains and "." in column:  # a field counts for its struct
                column = column.rpartition(".")[0]
            gains[column] += gain
        total = sum(gains.values()) or 1.0
        return np.array([gain / total for gain in gains.values()])

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters by name. `storage_options` does not print its values."""
        # Every repr draws on this, also that of an enclosing pipeline, which skips `__repr__`.
        parameters: dict[str, Any] = super().get_params(deep)
        given = parameters.get("storage_options")
        if isinstance(given, Mapping) and not isinstance(given, _Secrets):
            parameters["storage_options"] = _Secrets(given)
        return parameters

    def _fit(
        self, X: Any, vectors: dict[str, Any], X_val: Any, vectors_val: dict[str, Any]
    ) -> Self:
        if hasattr(self, "model_"):
            del self.model_  # a failed fit must not leave old trees with new columns
        options = self._options()
        X = self._checked(X, reset=True)
        self._columns = tables.column_names(X)
        names = self._role_names(vectors, vectors_val)
        table = self._table(X, vectors, names)
        if X_val is not None:
            if self.validation is not None:
                raise InputError("Give either X_val or the option validation, not both.")
            options["validation"] = self._table(self._checked(X_val), vectors_val, names)
        elif any(vector is not None for vector in vectors_val.values()):
            raise InputError("The validation rows need their features: give X_val.")
        model = train(table, **options | names)
        self._check_task(model.ensemble.loss)
        self.model_ = model
        return self

    def _options(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in SPECS}
        if isinstance(self.storage_options, _Secrets):  # workers would import scikit-learn for it
            options["storage_options"] = dict(self.storage_options)
        if isinstance(seed := options["random_state"], np.random.RandomState):
            options["random_state"] = seed.randint(np.iinfo(np.int32).max)
        if self.loss is not None:
            self._check_task(resolve_loss(self.loss))
        elif self.method == "gradient" and self.init_model is None:
            options["loss"] = self._default_loss
        return options

    def _check_task(self, loss: Loss) -> None:
        if loss.task != self._task:
            raise InputError(
                f"{type(self).__name__} is for {self._task}, "
                f"but the {loss.name} loss is for {loss.task}."
            )

    def _role_names(self, *given: Mapping[str, Any]) -> dict[str, str]:
        """A column name for the target and for each other vector given, which X does not use."""
        own_name = getattr(given[0]["target"], "name", None)
        is_named = isinstance(own_name, str) and own_name and hasattr(given[0]["target"], "isin")
        wanted = {"target": str(own_name) if is_named else "target"}
        for role, argument in _ARGUMENTS.items():
            if any(vectors.get(role) is not None for vectors in given):
                if getattr(self, role) is not None:
                    raise InputError(f"Give {argument} to fit or the option {role}, not both.")
                wanted[role] = argument
        names: dict[str, str] = {}
        for role, name in wanted.items():
            while name in self._columns or name in names.values():
                name += "_"
            names[role] = name
        return names

    def _table(self, X: Any, vectors: Mapping[str, Any], names: Mapping[str, str]) -> Any:
        """X and its vectors as one table for `train`."""
        if vectors["target"] is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        if "group" in names and vectors["group"] is None:
            raise InputError("These rows need their query ids too: give group or group_val.")
        added = {
            name: tables.as_vector(vectors[role], _ARGUMENTS.get(role, "y"))
            for role, name in names.items()
            if vectors[role] is not None
        }
        self._check_target(added[names["target"]])
        limit = parse_options({"memory_limit": self.memory_limit}).memory_limit
        room = local_capacity(None, limit).memory_limit // 4
        table = tables.joined(X, self._columns, added, room)
        if "weight" in names and names["weight"] not in added:
            table = tables.with_ones(table, names["weight"])
        return table

    def _check_target(self, y: Any) -> None:
        """Refuse what `train` would take, but scikit-learn's conventions do not."""

    def _checked(self, X: Any, reset: bool = False) -> Any:
        """X in a form that `tables` knows, with its columns recorded or compared."""
        X = X if is_lazy(X) else native(X)
        if is_lazy(X) or tables.is_frame(X):
            validate_data(self, tables.header(X), reset=reset, skip_check_array=True)
            return X
        # Left to NumPy, a list with text in it would have its numbers turned into text.
        is_mixed = isinstance(X, list | tuple) and np.asarray(X).dtype.kind == "U"
        return validate_data(
            self,
            np.ma.filled(X.astype(float), np.nan) if isinstance(X, np.ma.MaskedArray) else X,
            reset=reset,
            accept_sparse="csr",
            dtype=object if is_mixed else None,
            ensure_all_finite=False,
        )

    def _model_columns(self, X: Any) -> Any:
        """X as the model reads it: a frame under the names of `fit`, an array in its order."""
        check_is_fitted(self)
        X = self._checked(X)
        if tables.is_frame(X):
            return tables.renamed(X, self._columns)
        offset = self.model_.ensemble.roles.offset
        used = self.model_.features + ([] if offset is None else [offset])
        if used == self._columns:
            return X
        places = pd.Index(self._columns).get_indexer(pd.Index(used))
        if (places < 0).any():
            raise InputError("The model reads fields of structs: pass a DataFrame, not an array.")
        return X[:, places]

    def _answer(self, member: Callable[..., Any], X: Any) -> Any:
        X = self._model_columns(X)
        if not sparse.issparse(X):
            return member(self.model_, X, n_jobs=self.n_jobs)
        blocks = (block.toarray() for block in tables.row_blocks(X))
        return np.concatenate([member(self.model_, b, n_jobs=self.n_jobs) for b in blocks])

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """A connection to a cluster cannot be pickled or copied."""
        return {**super().__getstate__(), "client": None}

    def __sklearn_clone__(self) -> Self:
        twin: Self = BaseEstimator.__sklearn_clone__(copy.copy(self))
        twin.client = self.client
        return twin


def _describe_options() -> str:
    lines = ["Parameters", "----------"]
    for name, spec in SPECS.items():
        choices = f"{{{', '.join(map(repr, spec.choices))}}}, " if spec.choices else ""
        lines.append(f"{name} : {choices}default={DEFAULTS[name]!r}")
        lines += textwrap.wrap(spec.help, 88, initial_indent="    ", subsequent_indent="    ")
    return "\n".join(lines)
