"""Reading the rows and figures that plots and the report show."""

from typing import Any

import numpy as np

from dboost.data.batches import role_names
from dboost.data.encoding import read_column
from dboost.data.storage import StorageOptions
from dboost.model.features import Roles
from dboost.options import Options, parse_options
from dboost.report import Sample, draw_tables, report_page
from dboost.scoring.evaluation import encode_target, evaluate, open_labelled, target_kind
from dboost.scoring.rows import Rows, numeric_column
from dboost.scoring.scorer import Scorer
from dboost.scoring.streaming import Stream, runner_for


def page(scorer: Scorer, data: Any, options: Options) -> str:
    if data is None:
        return report_page(scorer.ensemble)
    stream, roles = open_labelled(scorer, data, options)
    metrics = evaluate(scorer, stream, roles)
    return report_page(scorer.ensemble, _sample(scorer, stream, roles), metrics)


def sample_features(scorer: Scorer, data: Any, storage_options: StorageOptions) -> Sample:
    """Random rows of data that need not have the target."""
    if isinstance(data, np.ndarray):
        rows = scorer.reader.read(data)
        return Sample(len(rows.values), rows.values, rows.offset)
    options = parse_options({"storage_options": storage_options})
    return _sample(scorer, Stream(scorer, data, options, runner_for(options)), None)


def _sample(scorer: Scorer, stream: Stream, roles: Roles | None) -> Sample:
    names = list(dict.fromkeys(scorer.reader.columns + (role_names(roles) if roles else [])))
    tables = draw_tables(stream.source, stream.runner, names)
    rows = Rows.joined([scorer.reader.read_table(table) for table in tables])
    target = weight = None
    if roles is not None:
        name, kind = roles.target, target_kind(scorer)
        targets = (read_column(name, table[name], kind) for table in tables)
        target = np.concatenate([encode_target(scorer, column) for column in targets])
        if roles.weight is not None:
            weight = np.concatenate([numeric_column(table, roles.weight) for table in tables])
    return Sample(stream.source.n_rows, rows.values, rows.offset, target, weight)
