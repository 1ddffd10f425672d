"""Arrays that stay in memory while the budget lasts, and go to a mapped file after that."""

import errno
import math
import mmap
import os
import tempfile
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from dboost.arrays import CACHE_LINE, Array, aligned_zeros
from dboost.budget import Budget
from dboost.data.storage import scratch_file
from dboost.errors import StorageError

Fields = Mapping[str, tuple[tuple[int, ...], Any]]  # name: (shape, dtype)

_HUGE_PAGE = 2 << 20


def _rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _size(shape: tuple[int, ...], dtype: Any) -> int:
    return _rounded_up(math.prod(shape) * np.dtype(dtype).itemsize, CACHE_LINE)


def size_of(fields: Fields) -> int:
    return sum(_size(*field) for field in fields.values())


def _views(buffer: Any, fields: Fields) -> dict[str, Array]:
    views, offset = {}, 0
    for name, (shape, dtype) in fields.items():
        views[name] = np.ndarray(shape, dtype, buffer, offset)
        offset += _size(shape, dtype)
    return views


class SpillFile:
    """One private file with no name, which the system frees however the process ends."""

    def __init__(self, folder: str | None, most_mapped: int) -> None:
        self._most_mapped = most_mapped
        self.folder = folder or tempfile.gettempdir()
        self._end = 0
        self._free: list[tuple[int, int]] = []  # (size, start)
        self._file, self._process = scratch_file(folder), os.getpid()

    def reserve(self, size: int) -> tuple[int, int]:
        """An extent (size, start) whose blocks exist, so that a full disk is no bus error."""
        unit = _HUGE_PAGE if size >= _HUGE_PAGE else mmap.ALLOCATIONGRANULARITY
        size = _rounded_up(size, unit)
        fitting = [extent for extent in self._free if size <= extent[0] <= 2 * size]
        if fitting:
            self._free.remove(min(fitting))
            return min(fitting)
        start = _rounded_up(self._end, unit)
        try:
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(self._file.fileno(), start, size)
            else:
                self._file.seek(start)
                self._file.write(bytes(size))
                self._file.flush()
        except OSError as error:
            raise self._failure(error) from error
        self._end = start + size
        return size, start

    def release(self, extent: tuple[int, int]) -> None:
        self._free.append(extent)

    def map(self, extent: tuple[int, int]) -> mmap.mmap:
        mapping = mmap.mmap(self._file.fileno(), extent[0], offset=extent[1])
        if hasattr(mmap, "MADV_HUGEPAGE") and _HUGE_PAGE <= extent[0] <= self._most_mapped:
            # Every use maps afresh, and with small pages the faults cost as much as the work.
            # Larger slabs, those of many classes, must not become resident all at once.
            with suppress(OSError):  # a kernel without huge pages
                mapping.madvise(mmap.MADV_HUGEPAGE)
        return mapping

    def is_whole(self) -> bool:
        """False after a fork too, since the two processes would write over each other."""
        return self._process == os.getpid() and os.fstat(self._file.fileno()).st_size >= self._end

    def close(self) -> None:
        self._file.close()

    def _failure(self, error: OSError) -> StorageError:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space, or set" if full else "Set"
        return StorageError(
            f"Cannot spill rows to {self.folder}: {error.strerror}. "
            f"{remedy} cache_dir to another folder, or raise memory_limit."
        )


class Slab:
    """Named arrays that are allocated and freed together."""

    def __init__(self, fields: Fields, file: SpillFile | None) -> None:
        self.fields, self.file, self.size = fields, file, size_of(fields)
        if file is None:
            self._resident = _views(aligned_zeros((self.size,), np.uint8), fields)
        else:
            self.extent = file.reserve(self.size)

    def open(self) -> dict[str, Array]:
        """The arrays. Mapped pages count as the process's memory until the last view is gone."""
        if self.file is None:
            return self._resident
        return _views(self.file.map(self.extent), self.fields)

    def move_to(self, file: SpillFile) -> None:
        self.extent = file.reserve(self.size)
        for name, array in _views(file.map(self.extent), self.fields).items():
            array[:] = self._resident[name]
        self.file, self._resident = file, {}


class Store:
    """Hands out slabs. Thread-safe."""

    def __init__(self, budget: Budget, cache_dir: str | None) -> None:
        self._room, self.most_mapped = budget.resident, budget.shard
        self._cache_dir = cache_dir
        self._file: SpillFile | None = None
        self._lock = threading.Lock()

    def allocate(self, fields: Fields) -> Slab:
        with self._lock:
            if size_of(fields) <= self._room:
                self._room -= size_of(fields)
                return Slab(fields, None)
            return Slab(fields, self._spill_file())

    def make_room(self, size: int, idle: Iterable[Slab]) -> None:
        """Spill some of these slabs, which no thread may be using, until `size` bytes are free."""
        with self._lock:
            for slab in idle:
                if self._room < size and slab.file is None:
                    slab.move_to(self._spill_file())
                    self._room += slab.size

    def free(self, slab: Slab | None) -> None:
        with self._lock:
            if slab is not None and slab.file is not None:
                slab.file.release(slab.extent)
            elif slab is not None:
                self._room += slab.size

    def abandon_if_damaged(self) -> SpillFile | None:
        """The spill file, if it was cut short. Later slabs go to a new one."""
        if self._file is None:
            return None
        with self._lock:
            if self._file is None or self._file.is_whole():
                return None
            damaged, self._file = self._file, None
            damaged.close()
            return damaged

    def close(self) -> None:
        with self._lock:
            if self._file is not None:
                self._file.close()

    def _spill_file(self) -> SpillFile:
        self._file = self._file or SpillFile(self._cache_dir, self.most_mapped)
        return self._file
