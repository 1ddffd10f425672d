"""Surveys and blocks as plain values that tests can compare."""

from types import SimpleNamespace

import numpy as np
import pyarrow.parquet as pq

from dboost.data.blocks import read_blocks
from dboost.data.survey import survey
from dboost.data.tasks import Capacity
from dboost.data.threads import ThreadRunner, computed
from dboost.model.features import Roles
from dboost.options import parse_options


def runner(n_hosts=1, n_threads=1, memory=10**8):
    return ThreadRunner(Capacity(n_hosts, n_threads, memory))


def distant_runner(**capacity):
    """Treated like a cluster: no rows are kept for it, and it computes Dask partitions anew."""
    threads = runner(**capacity)
    return SimpleNamespace(capacity=threads.capacity, reduce=threads.reduce)


def look(data, target="y", *, on=None, known=None, **given):
    options = parse_options(given)
    roles = Roles(target, options.weight, options.offset, options.group)
    return survey(data, roles, options, on or runner(), known)


def blocks(found, memory=10**7):
    read = []
    for part in found.parts:
        own = list(read_blocks(part, computed(part.inputs), found.recipe, memory))
        assert sum(len(block.keys) for block in own) == part.n_rows > 0
        read += own
    return read


def joined(found, field, memory=10**7):
    """A field of all blocks, with an entry for each row."""
    return np.concatenate([getattr(block, field).T for block in blocks(found, memory)])


def values(found):
    """Each feature's column, as the trees see it."""
    matrix = np.concatenate([block.values() for block in blocks(found)])
    return dict(zip(found.recipe.selection.features, matrix.T, strict=True))


def features(found):
    return {feature.name: feature for feature in found.recipe.binning.features}


def essence(found, memory=10**7):
    """All that can shape a model."""
    binning, read = found.recipe.binning, blocks(found, memory)
    return (
        repr(binning.features),
        [thresholds.tobytes() for thresholds in binning.thresholds],
        (found.target, found.n_rows, found.n_skipped, found.fingerprint, found.missing),
        [
            b"".join(getattr(b, name).T.tobytes() for b in read)
            for name in ("bins", "target", "keys")
        ],
    )


def write(folder, tables, **settings):
    """Write `{relative path: table}`, or a list of tables as part.0.parquet and so on."""
    if isinstance(tables, list):
        tables = {f"part.{index}.parquet": table for index, table in enumerate(tables)}
    for name, table in tables.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, folder / name, **settings)
    return folder


def pieces(table, n_rows):
    return [table.slice(start, n_rows) for start in range(0, len(table), n_rows)]
