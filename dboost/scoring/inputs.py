"""Each kind of data takes its own way to the scorer: in memory, streamed, or lazy."""

from functools import cache
from typing import Any

import numpy as np

from dboost.data.storage import StorageOptions
from dboost.data.threads import local_capacity
from dboost.options import parse_options
from dboost.scoring.lazy import answer_lazily, is_lazy
from dboost.scoring.rows import Rows
from dboost.scoring.scorer import Answer, Scorer
from dboost.scoring.streaming import Stream, is_path, thread_runner


@cache  # Checking options would take longer than scoring one row.
def count_threads(n_jobs: int | None) -> int:
    return local_capacity(parse_options({"n_jobs": n_jobs}).n_jobs, None).n_threads


def answer(
    scorer: Scorer, kind: Answer, data: Any, n_jobs: int | None, storage_options: StorageOptions
) -> Any:
    if is_lazy(data):
        return answer_lazily(scorer, kind, data)
    if not is_path(data):
        return scorer.answer(kind, scorer.reader.read(data), count_threads(n_jobs))
    stream = _stream(scorer, kind, data, n_jobs, storage_options)
    return np.concatenate(stream.collect(lambda rows: scorer.answer(kind, rows)))


def in_memory(
    scorer: Scorer, data: Any, n_jobs: int | None, storage_options: StorageOptions
) -> Rows:
    """All rows of any kind of data."""
    if not is_path(data):
        return scorer.reader.read(data.compute() if is_lazy(data) else data)
    stream = _stream(scorer, "raw", data, n_jobs, storage_options)
    return Rows.joined(stream.collect(lambda rows: rows))


def _stream(
    scorer: Scorer, kind: Answer, paths: Any, n_jobs: int | None, storage_options: StorageOptions
) -> Stream:
    options = parse_options({"n_jobs": n_jobs, "storage_options": storage_options})
    return Stream(scorer, paths, options, thread_runner(options), answer=kind)
