"""Output files: checked before the work starts, and never written over an input."""

import itertools
import os
import posixpath
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from dboost.errors import DboostError, InputError

PARQUET_MAGIC = b"PAR1"


def check_output(url: str, storage_options: Any, model_url: str | None) -> None:
    """Refuse a place that cannot be written, or that holds data or the model being read."""
    from dboost.data import storage

    name = storage.redact(url)
    with storage.storage_errors(url, storage_options):
        store, path = storage.filesystem(url, storage_options)
        if url.endswith(("/", os.sep)) or store.isdir(path):
            raise InputError(f"The output {name} is a folder. Give the name of a file.")
        if storage.is_local(store) and Path(path).exists() and not Path(path).is_file():
            return  # /dev/stdout, or a pipe
        if store.isfile(path):
            if model_url is not None and _identity(url, storage_options) == _identity(
                model_url, storage_options
            ):
                raise InputError(f"The output {name} is the model being read. Give another name.")
            # This covers every way of naming an input: a folder, a glob, a link.
            if store.size(path) and store.cat_file(path, 0, len(PARQUET_MAGIC)) == PARQUET_MAGIC:
                raise InputError(f"The output {name} is a Parquet file, and would be lost.")
        _try_writing(store, path, name)


def _identity(url: str, storage_options: Any) -> str:
    from dboost.data import storage

    store, path = storage.filesystem(url, storage_options)
    return str(Path(path).resolve() if storage.is_local(store) else store.unstrip_protocol(path))


def _try_writing(store: Any, path: str, name: str) -> None:
    from dboost.data import storage

    folder = posixpath.dirname(path)
    if storage.is_local(store):
        # Missing folders are made when the file is written, and not before.
        folder = str(next(parent for parent in Path(path).resolve().parents if parent.exists()))
    probe = f"{folder}/.dboost-{uuid.uuid4().hex}"
    if storage.is_local(store):
        try:
            Path(probe).touch()
        except OSError as error:
            raise InputError(f"Cannot write {name}: {error.strerror}.") from None
    else:
        store.pipe_file(probe, b"")
    with suppress(PermissionError):  # A bucket may allow writing but not deleting.
        store.rm_file(probe)


def keep_interrupted(model: Any, url: str, storage_options: Any) -> None:
    """Save an unfinished model beside the output, so that nothing takes it for the result."""
    from dboost.data import storage

    if model is None:
        return
    stem = url.removesuffix(".json")
    endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    try:
        names = (f"{stem}.interrupted{ending}.json" for ending in endings)
        kept = next(name for name in names if not storage.exists(name, storage_options))
        model.save(kept, storage_options=storage_options)
    except DboostError as error:
        click.echo(f"The stages so far could not be saved. {error}", err=True)
        return
    shown = storage.redact(kept)
    click.echo(
        f"Kept {model.n_stages:,} stages, to use as they are or with --init-model {shown}", err=True
    )
