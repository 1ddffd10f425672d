"""Letting glibc reuse the memory of batches and histograms on a worker.

Dask's nanny sets MALLOC_TRIM_THRESHOLD_, after which glibc maps and unmaps every large block.
The page faults then cost as much as reading a batch, and more than sending a reply.
"""

import ctypes
import os
import platform
import threading

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h
_DEFAULT_MMAP_THRESHOLD = 128 << 10
_LARGEST_MMAP_THRESHOLD = 32 << 20

_users: set[object] = set()
_lock = threading.Lock()


def reuse_freed_memory(user: object, wanted: bool) -> None:
    """While any user wants it, apply the thresholds that glibc would reach when left alone."""
    nanny_trim = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not nanny_trim.isdigit() or platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    with _lock:
        if wanted:
            _users.add(user)
            libc.mallopt(_MMAP_THRESHOLD, _LARGEST_MMAP_THRESHOLD)
            libc.mallopt(_TRIM_THRESHOLD, 2 * _LARGEST_MMAP_THRESHOLD)
        elif user in _users:
            _users.remove(user)
            if not _users:
                mapped = os.environ.get("MALLOC_MMAP_THRESHOLD_", _DEFAULT_MMAP_THRESHOLD)
                libc.mallopt(_MMAP_THRESHOLD, int(mapped))
                libc.mallopt(_TRIM_THRESHOLD, int(nanny_trim))
                libc.malloc_trim(0)
