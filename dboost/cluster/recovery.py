"""Which worker holds which part, and what to do when that changes. No I/O."""

import heapq
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

# A part that was on this many lost workers in a row is loaded alone, so that blame is exact.
_LOSSES_TO_SUSPECT = 2
LOSSES_TO_GIVE_UP = 5
# What moving parts costs beyond loading them: a new epoch, and the newcomer's first calls.
_SECONDS_TO_MOVE = 1.0
# Estimates are rough, so a move must promise this many times its cost.
_MARGIN = 2.0
# Replies that a worker adds to its own. Two keep it within the memory set aside for replies.
FAN_IN = 2

Node = TypeVar("Node")


class Reach(NamedTuple):
    """How far a copy of the model has come. Of two copies the greater is further."""

    n_stages: int
    n_finished: int  # n_stages, or one less while the last stage is not measured


class Ledger:
    """Every part is missing, being loaded on one worker, or held by one worker."""

    def __init__(self) -> None:
        self._rows: dict[int, int] = {}
        self._loading: dict[int, str] = {}
        self._held: dict[int, str] = {}
        self._losses_loading: Counter[int] = Counter()
        self._losses_held: Counter[int] = Counter()

    def add(self, rows: Mapping[int, int]) -> None:
        """Take on parts, given as their row counts by id. A known id is loaded afresh."""
        self._rows.update(rows)
        self.release(rows)

    def release(self, parts: Iterable[int]) -> None:
        for part in parts:
            self._held.pop(part, None)
            self._loading.pop(part, None)

    @property
    def missing(self) -> list[int]:
        return [part for part in self._rows if part not in self._held and part not in self._loading]

    def held_by(self, worker: str) -> frozenset[int]:
        return frozenset(_on(worker, self._held))

    def confirm(self, worker: str, parts: Collection[int]) -> None:
        """Believe a worker about what it lacks, at a time when it loads nothing."""
        self.release(_on(worker, self._loading))
        self.release(self.held_by(worker).difference(parts))

    def assign(self, threads: Mapping[str, int]) -> dict[int, str]:
        """Start the next wave of loads: missing parts go where they even out rows per thread."""
        wave = _spread(self._rows_of(self.missing), self._rows_on_workers(), threads)
        alone: dict[str, int] = {}
        for part, worker in wave.items():
            if self._losses_loading[part] >= _LOSSES_TO_SUSPECT:
                alone.setdefault(worker, part)
        wave = {part: worker for part, worker in wave.items() if alone.get(worker, part) == part}
        self._loading.update(wave)
        return wave

    def loaded(self, part: int) -> None:
        self._held[part] = self._loading.pop(part)
        del self._losses_loading[part]

    def lose(self, worker: str) -> list[int]:
        """Forget a worker, blame what it was busy with, and return the parts to rebuild."""
        loading, held = _on(worker, self._loading), _on(worker, self._held)
        if loading:
            self._losses_loading.update(loading)
            self.release(loading + held)
        else:
            self.spoil(held)
        return loading + held

    def spoil(self, parts: Collection[int]) -> None:
        """Held parts were lost, perhaps by their own fault."""
        self._losses_held.update(parts)
        self.release(parts)

    def advance(self) -> None:
        """All parts have just served a request, which clears them."""
        self._losses_held.clear()

    def pardon(self) -> None:
        """A new run may find a repaired cluster."""
        self._losses_held.clear()
        self._losses_loading.clear()

    def suspects(self, losses: int = _LOSSES_TO_SUSPECT) -> list[int]:
        """The parts that were lost at least so many times in a row."""
        worst = self._losses_loading | self._losses_held
        return sorted(part for part, count in worst.items() if count >= losses)

    def worth_moving(
        self, threads: Mapping[str, int], seconds_left: float, seconds_per_row: float
    ) -> list[int]:
        """Parts to load elsewhere, if the rest of the run gains clearly more than that costs.

        `seconds_per_row` is the time that one thread takes to load a row and replay the model.
        """
        before = self._rows_on_workers()
        if not before or not before.keys() <= threads.keys():
            return []
        share = sum(before.values()) / sum(threads.values())
        kept = before.copy()
        moving = []
        for part in sorted(self._held, key=self._rows.__getitem__, reverse=True):
            worker, rows = self._held[part], self._rows[part]
            if kept[worker] - rows / 2 > share * threads[worker]:
                kept[worker] -= rows
                moving.append(part)
        arriving: Counter[str] = Counter()
        for part, worker in _spread(self._rows_of(moving), kept, threads).items():
            arriving[worker] += self._rows[part]

        def busiest(rows: Mapping[str, int]) -> float:
            return max(rows[worker] / threads[worker] for worker in threads)

        gain = seconds_left * (1 - busiest(arriving + kept) / busiest(before))
        cost = _SECONDS_TO_MOVE + seconds_per_row * busiest(arriving)
        return moving if gain > _MARGIN * cost else []

    def _rows_of(self, parts: Iterable[int]) -> dict[int, int]:
        return {part: self._rows[part] for part in parts}

    def _rows_on_workers(self) -> Counter[str]:
        rows: Counter[str] = Counter()
        for part, worker in (self._held | self._loading).items():
            rows[worker] += self._rows[part]
        return rows


def _on(worker: str, placed: Mapping[int, str]) -> list[int]:
    return [part for part, holder in placed.items() if holder == worker]


def _spread(
    parts: Mapping[int, int], rows: Mapping[str, int], threads: Mapping[str, int]
) -> dict[int, str]:
    """The largest part first, each to the worker with the fewest rows per thread."""
    queue = [(rows[worker] / n, -n, worker) for worker, n in threads.items()]
    heapq.heapify(queue)
    placed = {}
    for part in sorted(parts, key=parts.__getitem__, reverse=True):
        burden, rank, worker = queue[0]
        heapq.heapreplace(queue, (burden + parts[part] / threads[worker], rank, worker))
        placed[part] = worker
    return placed


def children(nodes: Sequence[Node]) -> dict[Node, Sequence[Node]]:
    """A balanced tree with the first node as its root, along which replies are summed."""
    return {
        node: nodes[FAN_IN * index + 1 : FAN_IN * (index + 1) + 1]
        for index, node in enumerate(nodes)
    }
