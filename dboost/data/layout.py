"""Where to cut a source, so that hosts and threads get even shares. No result depends on it."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise

from dboost.data.tasks import Capacity

PART_ROWS = 1 << 20
_LEAST_HOST_ROWS = 1000
_LEAST_THREAD_VALUES = 400_000
_PART_FILES = 1000


def count_parts(
    n_rows: int, row_values: int, n_units: int, most_rows: int, capacity: Capacity
) -> int:
    """A multiple of the hosts and threads that the data is large enough to keep busy."""
    n_hosts = min(capacity.n_hosts, max(n_rows // _LEAST_HOST_ROWS, 1))
    per_host = n_rows // n_hosts
    worth = max(per_host * row_values // _LEAST_THREAD_VALUES, n_units // n_hosts // _PART_FILES, 1)
    n_lanes = n_hosts * min(capacity.n_threads, worth)
    n_rounds = -(-n_rows // (n_lanes * most_rows))
    return min(n_lanes * n_rounds, n_rows)


def cuts(seams: Sequence[int], n_parts: int, slack: float) -> list[tuple[int, int]]:
    """Ranges of about equal length from 0 to the last seam.

    A cut moves to a seam that lies within `slack` of a part's length, which spares rereading.
    """
    n_rows = seams[-1]
    edges = {0, n_rows}
    for index in range(1, n_parts):
        even = index * n_rows // n_parts
        after = bisect_left(seams, even)
        seam = min(seams[max(after - 1, 0) : after + 1], key=lambda row: abs(row - even))
        edges.add(seam if abs(seam - even) < slack * n_rows / n_parts else even)
    return list(pairwise(sorted(edges)))
