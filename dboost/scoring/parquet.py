"""Scoring any amount of data into a Parquet folder."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dboost.data.columns import is_blank, value_type
from dboost.data.schema import Column
from dboost.data.storage import Url
from dboost.data.tasks import OnProgress, chained
from dboost.errors import InputError
from dboost.metrics import likeliest_classes
from dboost.options import Options
from dboost.scoring.folder import OutputFolder
from dboost.scoring.scorer import Answer, Scorer
from dboost.scoring.streaming import Share, Stream, is_path, runner_for


def write_predictions(
    scorer: Scorer,
    data: Any,
    output: Url,
    keep: Sequence[str],
    explain: bool,
    options: Options,
    on_progress: OnProgress | None,
) -> int:
    """Returns the number of rows."""
    folder = OutputFolder(output, options.storage_options)
    folder.earlier_files()  # A folder in use is refused before any work is done.
    runner = runner_for(options, on_progress)
    stream = Stream(scorer, data, options, runner, keep, "shap" if explain else "raw")
    source = stream.source
    if is_path(data):
        files = (piece.unit.name for piece in source.span(0, source.n_rows).pieces)
        folder.refuse_overlap(data if isinstance(data, list | tuple) else [data], files)

    kept = source.require(source.schema.expand(keep))
    answers: list[Answer] = ["prediction"]
    if scorer.ensemble.classes is not None:
        answers.append("probability")
    if explain:
        answers.append("shap")
    writer = _Writer(folder, _schema(scorer, kept, answers), len(kept), answers)
    names = [column.name for column in kept]
    with folder.filling():
        folder.publish(stream.reduce("predict", writer.write, chained, names, len(writer.schema)))
    return int(source.n_rows)


def _schema(scorer: Scorer, kept: Sequence[Column], answers: Sequence[Answer]) -> pa.Schema:
    """One schema for all files, however the types of the input drift."""
    fields = [
        (c.name, value_type(c.type) if pa.types.is_dictionary(c.type) else c.type) for c in kept
    ]
    for answer in answers:
        is_label = answer == "prediction" and scorer.ensemble.classes is not None
        stored = pa.array(scorer.labels).type if is_label else pa.float64()
        fields += [(name, stored) for name in scorer.column_names(answer)]
    [(name, count)] = Counter(name for name, _ in fields).most_common(1)
    if count > 1:
        raise InputError(f"The output would have two columns named {name!r}.")
    return pa.schema(fields)


@dataclass(frozen=True)
class _Writer:
    folder: OutputFolder
    schema: pa.Schema
    n_kept: int
    answers: Sequence[Answer]

    def write(self, scorer: Scorer, share: Share) -> list[str]:
        """Score the rows into one draft, and return its name."""
        # Floats seldom repeat, and trying to code them takes longer than scoring does.
        coded = [field.name for field in self.schema if not pa.types.is_floating(field.type)]
        with self.folder.draft() as (name, file):
            with self.folder.writing():
                writer = pq.ParquetWriter(file, self.schema, use_dictionary=coded)
            try:
                for table in share.tables():
                    scored = self._scored(scorer, table)
                    with self.folder.writing():
                        writer.write_table(scored)
            finally:
                with self.folder.writing():
                    writer.close()
        return [name]

    def _scored(self, scorer: Scorer, table: pa.Table) -> pa.Table:
        columns = [_kept(table, self.schema.field(index)) for index in range(self.n_kept)]
        rows = scorer.reader.read_table(table)
        raw = scorer.raw(rows)
        for answer in self.answers:
            if answer == "prediction" and scorer.ensemble.classes is not None:
                chosen = likeliest_classes(scorer.ensemble.loss, raw)
                columns.append(pa.array(scorer.labels).take(chosen))
                continue
            result = (
                scorer.answer(answer, rows) if answer == "shap" else scorer.from_raw(answer, raw)
            )
            columns += list(np.ascontiguousarray(result.reshape(len(result), -1).T))
        return pa.Table.from_arrays(columns, schema=self.schema)


def _kept(table: pa.Table, field: pa.Field) -> pa.ChunkedArray:
    column = table[field.name]
    if column.type == field.type:
        return column
    if is_blank(column):
        return pa.nulls(len(column), field.type)
    try:
        return column.cast(field.type)
    except pa.ArrowException:
        raise InputError(
            f"Column {field.name!r} cannot be kept: it is {column.type} in places, with values "
            f"that do not fit the {field.type} that it is in others."
        ) from None
