"""A folder of predictions, which holds one run's files and nothing else.

A file's name tells whether dboost wrote it, and in which run. Workers write drafts, whose names
most Parquet readers skip; only when all are whole do they replace the files of the run before.

Two small files that are not Parquet make a reader fail rather than take the wrong rows. The guard
has a draft's name, and stops a reader that would add the drafts to the old files. The barrier has
a name that no reader skips, and stands while the folder holds only part of a run.
"""

import os
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from dboost.data import storage
from dboost.data.folders import N_REQUESTS
from dboost.data.storage import StorageOptions, Url
from dboost.data.threads import run_ahead
from dboost.errors import InputError, StorageError

_PART = re.compile(r"part-\d{8}-dboost-[0-9a-f]{16}\.parquet")
_DRAFT = re.compile(r"_dboost-[0-9a-f]{16}-[0-9a-f]{16}\.tmp")
_BARRIER = re.compile(r"incomplete-dboost-[0-9a-f]{16}\.parquet")
_NOTICE = b"dboost is writing predictions here, or was stopped while it did. Run it again.\n"
_UPLOAD_BYTES = 8 << 20


def _new_id() -> str:
    return uuid.uuid4().hex[-16:]


class OutputFolder:
    """Picklable, so that workers can write drafts into it."""

    def __init__(self, url: Url, storage_options: StorageOptions) -> None:
        if not isinstance(url, str | os.PathLike) or not os.fspath(url):
            raise InputError("output must be the path or URL of a folder.")
        store, path = storage.filesystem(url, storage_options)
        # Workers may have another working directory.
        self._url = path if storage.is_local(store) else os.fspath(url)
        self._storage_options = storage_options
        self._name = storage.redact(url)
        self._run = _new_id()
        self._guard = f"_dboost-{self._run}-{'0' * 16}.tmp"
        self._barrier = f"incomplete-dboost-{self._run}.parquet"

    def __repr__(self) -> str:
        return self._name

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, str]]:
        with storage.storage_errors(self._name, self._storage_options):
            store, path = storage.filesystem(self._url, self._storage_options)
            yield store, path.rstrip("/")

    def _listed(self) -> list[str]:
        with self._opened() as (store, path):
            try:
                if store.info(path)["type"] == "file":
                    raise InputError(f"The output {self._name} is a file, not a folder.")
                paths = [entry.rstrip("/") for entry in store.ls(path, detail=False)]
            except FileNotFoundError:
                return []
            return sorted(entry.rpartition("/")[2] for entry in paths if entry != path)

    def earlier_files(self) -> list[str]:
        """What earlier runs left here. Raises InputError if anything else is here."""
        names = [name for name in self._listed() if self._run not in name]
        for name in names:
            if not any(kind.fullmatch(name) for kind in (_PART, _DRAFT, _BARRIER)):
                raise InputError(
                    f"The output {self._name} holds {name!r}, which dboost did not write. "
                    "Choose a new or empty folder."
                )
        return names

    def refuse_overlap(self, given: Iterable[Url], read: Iterable[str]) -> None:
        """The output must neither replace a file that is `read`, nor join a `given` folder."""
        here = self._located(self._url)
        is_inside = any(here.startswith(self._located(url)) for url in given)
        if is_inside or {name.rpartition("/")[2] for name in read} & set(self.earlier_files()):
            raise InputError(f"The output {self._name} is part of the data. Choose another folder.")

    def _located(self, url: Url) -> str:
        store, path = storage.filesystem(url, self._storage_options)
        place = Path(path).resolve().as_posix() if storage.is_local(store) else path
        return f"{store.protocol}{place.rstrip('/')}/"

    @contextmanager
    def filling(self) -> Iterator[None]:
        """Make the folder. After an error, leave nothing of this run."""
        with self._opened() as (store, path):
            made = [Path(path), *Path(path).parents] if storage.is_local(store) else []
            made = [folder for folder in made if not folder.exists()]
            # Object stores have no folders, and would make a bucket instead.
            if not hasattr(store, "split_path"):
                store.makedirs(path, exist_ok=True)
        try:
            self._put_notice(self._guard)
            yield
        except BaseException:
            with suppress(StorageError, InputError, OSError):
                self._withdraw()
                for folder in made:
                    folder.rmdir()
            raise

    def _withdraw(self) -> None:
        def own() -> list[str]:
            return [name for name in self._listed() if self._run in name and name != self._barrier]

        self._remove([name for name in own() if name != self._guard])
        self._remove(own())
        self._remove(own())  # drafts that were finished just before the guard went
        if self._listed() == [self._barrier]:
            self._remove([self._barrier])

    def _put_notice(self, name: str) -> None:
        with self._opened() as (store, path):
            store.pipe_file(f"{path}/{name}", _NOTICE)

    def _require_guard(self) -> None:
        with self._opened() as (store, path):
            try:
                store.info(f"{path}/{self._guard}")
            except FileNotFoundError:
                raise self._not_ours() from None

    def _not_ours(self) -> StorageError:
        return StorageError(
            f"Files of this run are missing from {self._name}. The workers must share that folder "
            "with the client, and no other run may write to it."
        )

    @contextmanager
    def draft(self) -> Iterator[tuple[str, IO[bytes]]]:
        """A new file and its name. A task that runs twice never writes to one file twice."""
        name = f"_dboost-{self._run}-{_new_id()}.tmp"
        self._require_guard()
        with self._opened() as (store, path):
            file = store.open(f"{path}/{name}", "wb", block_size=_UPLOAD_BYTES)
        try:
            try:
                yield name, file
            finally:
                with self.writing():
                    file.close()
            self._require_guard()  # A task can outlive a run that failed.
        except BaseException:
            with suppress(StorageError, InputError):
                self._remove([name])
            raise

    def writing(self) -> Any:
        return storage.storage_errors(self._name, self._storage_options)

    def publish(self, drafts: Sequence[str]) -> None:
        """Make these drafts, in order, the folder's only files."""
        if not set(drafts) <= set(self._listed()):
            raise self._not_ours()
        earlier = self.earlier_files()
        self._put_notice(self._barrier)
        self._remove(earlier)
        parts = [f"part-{index:08}-dboost-{self._run}.parquet" for index in range(len(drafts))]
        with self._opened() as (store, path):
            # A store's own `mv` would take brackets in the path for a pattern.
            move = store.mv if storage.is_local(store) else store.cp_file
            moves = [
                partial(move, f"{path}/{draft}", f"{path}/{part}")
                for draft, part in zip(drafts, parts, strict=True)
            ]
            list(run_ahead(lambda call: call(), moves, N_REQUESTS))
        self._remove([name for name in self._listed() if _DRAFT.fullmatch(name)])
        if self._listed() != [self._barrier, *parts]:
            raise StorageError(f"Something else wrote to {self._name} during this run.")
        self._remove([self._barrier])

    def _remove(self, names: Sequence[str]) -> None:
        with self._opened() as (store, path):
            list(run_ahead(store.rm_file, [f"{path}/{name}" for name in names], N_REQUESTS))
