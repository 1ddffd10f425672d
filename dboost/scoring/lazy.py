"""Answers for Dask collections, as Dask collections."""

from typing import Any

import pandas as pd

from dboost.arrays import Array
from dboost.data.encoding import holders
from dboost.errors import InputError
from dboost.scoring.scorer import Answer, Scorer


def is_lazy(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__")


def answer_lazily(scorer: Scorer, answer: Answer, data: Any) -> Any:
    """A Series or DataFrame with the index of a Dask DataFrame, or an array for a Dask array."""
    empty = scorer.answer(answer, scorer.no_rows())
    if hasattr(data, "map_blocks"):
        return _for_array(scorer, answer, data, empty)
    if not hasattr(data, "map_partitions") or data.ndim != 2:
        raise InputError(f"Expected a Dask DataFrame or array, not a {type(data).__name__}.")
    # Reading no rows finds an absent column now, rather than when the result is computed.
    scorer.reader.read(data._meta)
    used = holders([str(label) for label in data.columns], set(scorer.reader.columns))
    return data[list(data.columns[used])].map_partitions(
        dboost_score_partition,
        scorer.for_tasks(data.npartitions),
        answer,
        meta=_labelled(scorer, answer, empty, data._meta.index),
        enforce_metadata=False,
    )


def _for_array(scorer: Scorer, answer: Answer, array: Any, empty: Array) -> Any:
    import dask.array

    scorer.reader.check_shape(array.shape)
    axes = dict(zip("kl", empty.shape[1:], strict=False))
    return dask.array.blockwise(
        dboost_score_block,
        "i" + "".join(axes),
        *(array, "ij", scorer.for_tasks(array.numblocks[0]), None, answer, None),
        new_axes=axes,
        concatenate=True,
        meta=empty,
    )


# Dask's dashboard names tasks after these two functions.
def dboost_score_block(block: Any, scorer: Scorer, answer: Answer) -> Array:
    return scorer.answer(answer, scorer.reader.read(block))


def dboost_score_partition(frame: pd.DataFrame, scorer: Scorer, answer: Answer) -> Any:
    return _labelled(scorer, answer, dboost_score_block(frame, scorer, answer), frame.index)


def _labelled(scorer: Scorer, answer: Answer, result: Array, index: pd.Index) -> Any:
    names = scorer.column_names(answer)
    if result.ndim > 1:
        return pd.DataFrame(result.reshape(len(result), len(names)), index, names)
    # Left to itself, pandas would give labels another type in an empty partition.
    dtype = pd.Series(scorer.labels).dtype if result.dtype == object else None
    return pd.Series(result, index, dtype, names[0])
