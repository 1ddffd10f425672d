"""How the memory limit of a process is shared out."""

from dataclasses import dataclass

from dboost.options import MIN_MEMORY_LIMIT

_MB = 1 << 20
_INTERPRETER = 300_000_000  # Python with Dask, pyarrow and numba imported


def default_limit(usable: int) -> int:
    """Half of what the interpreter leaves, which keeps a worker below Dask's pause at 80%."""
    return max((usable - _INTERPRETER) // 2, MIN_MEMORY_LIMIT)


@dataclass(frozen=True)
class Budget:
    """Bytes for each use. Working space is capped, so that a large limit goes to the rows."""

    limit: int
    n_threads: int

    @property
    def kept_histograms(self) -> int:
        """Parents kept for subtraction, on the coordinator."""
        return min(self.limit // 8, 2048 * _MB)

    @property
    def reply(self) -> int:
        """The histograms of one request. Two copies are usual: one is built, one is added."""
        return min(self.limit // 16, 256 * _MB)

    @property
    def tables(self) -> int:
        """What one thread sums a block's rows in, before they go to the reply."""
        return max(self.reply // self.n_threads, _MB)

    @property
    def shard(self) -> int:
        """The shard that one thread works on, with its state and scratch space."""
        return min(self.limit * 3 // 8 // self.n_threads, 160 * _MB)

    @property
    def reading(self) -> int:
        """Raw rows on their way to bins, for one thread. No histograms exist meanwhile."""
        return min(self.limit // 4 // self.n_threads, 128 * _MB)

    @property
    def resident(self) -> int:
        """Shards that stay in memory."""
        working = self.kept_histograms + 3 * self.reply + self.n_threads * self.shard
        return self.limit - working
