"""Walking the folders of a store.

fsspec's own `glob` and `walk` take a folder that cannot be listed for an empty one. A refusal or
an outage would then leave rows out of a model without a word.
"""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, TypeAlias

from dboost.data import storage
from dboost.data.threads import run_ahead

N_REQUESTS = 16  # to a store at once

Entries: TypeAlias = dict[str, dict[str, Any]]  # fsspec's details, by path


def is_hidden(folder: str) -> bool:
    """Whether a folder of this name holds a tool's own files, rather than data."""
    is_private = folder.startswith("_") and "=" not in folder
    return is_private or folder.startswith(".") or folder == "lost+found"


def matches(store: Any, folder: str, patterns: Sequence[str]) -> Entries:
    """What a glob matches below a folder, given a pattern for each level. `**` is any depth."""
    found: Entries = {folder: {"type": "directory"}}
    for level, pattern in enumerate(patterns):
        parents = [path for path in found if _followed(store, path, found)["type"] == "directory"]
        if pattern == "**":
            return _deep_matches(store, parents, patterns[level:])
        if level:
            parents = [path for path in parents if not is_hidden(_name(path))]
        listings = run_ahead(partial(_children, store), parents, N_REQUESTS)
        found = {
            path: details
            for listing in listings
            for path, details in listing.items()
            if fnmatchcase(_name(path), pattern)
        }
    return found


def _deep_matches(store: Any, parents: Sequence[str], patterns: Sequence[str]) -> Entries:
    """Files that match the patterns, or lie in a folder that does."""
    from fsspec.utils import glob_translate

    ending = glob_translate("/".join(patterns))
    inside = glob_translate("/".join([*patterns, "**"]))
    return {
        path: {"type": "file", "size": size}
        for parent in parents
        for path, size in files(store, contents(store, parent))
        if re.match(f"{ending}|{inside}", path.removeprefix(parent).lstrip("/"))
    }


def contents(store: Any, folder: str) -> Entries:
    """A folder's entries. An object store gives those of all levels, in one flat listing."""
    if not storage.is_object_store(store):
        return _children(store, folder)
    found = store.find(folder, detail=True)
    return {path: details for path, details in found.items() if path != folder}


def files(store: Any, entries: Entries) -> Iterator[tuple[str, int]]:
    """The path and size of each file in or below the entries. A hidden folder is only `name/`."""
    for path in entries:
        details = _followed(store, path, entries)
        if details["type"] == "file":
            yield path, details["size"]
        elif details["type"] == "directory" and is_hidden(_name(path)):
            yield f"{path}/", 0
        elif details["type"] == "directory":
            yield from files(store, contents(store, path))


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def _children(store: Any, folder: str) -> Entries:
    listed = {details["name"].rstrip("/"): details for details in store.ls(folder, detail=True)}
    if storage.is_local(store) and len(names := store.ls(folder, detail=False)) > len(listed):
        # Links that lead nowhere were passed over.
        listed |= {path: {"type": "other"} for path in names if path not in listed}
    return {path: details for path, details in listed.items() if path != folder}


def _followed(store: Any, path: str, entries: Entries) -> dict[str, Any]:
    """The details of an entry, or of what it links to."""
    if entries[path]["type"] != "other" or is_hidden(_name(path)):
        return entries[path]
    with storage.storage_errors(path):
        return dict(store.info(path))
