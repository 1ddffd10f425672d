"""Local paths and fsspec URLs: opening a store, whole small files, and errors without secrets."""

import os
import re
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeAlias

from dboost.errors import DboostError, InputError, StorageError

Url: TypeAlias = str | os.PathLike[str]
StorageOptions: TypeAlias = Mapping[str, Any] | None

# The stores that show an object only once it is whole, with the extra that installs each.
_OBJECT_STORES = {
    "s3": "s3",
    "s3a": "s3",
    "gs": "gcs",
    "gcs": "gcs",
    "abfs": "azure",
    "abfss": "azure",
    "az": "azure",
}
# In abfs://container@account, what stands before the @ is no secret.
_USER = re.compile(r"(?<!abfs)(?<!abfss)(?<!az)://[^/\s]*@|://[^/\s:]*:[^/\s]*@")
_QUERY = re.compile(r"\?[^\s/?=]*=[^\s'\"]*")
_SECRET_OPTION = re.compile("key|secret|token|password|credential|connection|auth", re.IGNORECASE)
_STORE_VARIABLES = ("AWS_", "AZURE_", "FSSPEC_")
_REFUSAL = re.compile("credential|authenticat|authoriz|forbidden", re.IGNORECASE)
_NO_BUCKET = re.compile("(bucket|container) does not exist|NoSuchBucket", re.IGNORECASE)


def _as_text(url: Url) -> str:
    text = os.fspath(url) if isinstance(url, os.PathLike) else url
    if not isinstance(text, str):
        raise InputError(f"Expected a path or a URL, not {type(text).__name__}.")
    return text


def redact(url: Url) -> str:
    """The URL without its user, password and query, which may be secrets."""
    text = _as_text(url)
    return _QUERY.sub("", _USER.sub("://", text)) if "://" in text else text


def filesystem(url: Url, storage_options: StorageOptions = None) -> tuple[Any, str]:
    """The fsspec file system of a URL, with no remembered listings, and the path within it."""
    from fsspec.core import split_protocol, url_to_fs

    if not (text := _as_text(url)):
        raise InputError("The path is empty.")
    protocol = split_protocol(text)[0]
    try:
        store, path = url_to_fs(text, **(storage_options or {}))
    except ImportError as error:
        extra = _OBJECT_STORES.get(protocol)
        remedy = f'In the dboost folder, run: pip install ".[{extra}]"' if extra else str(error)
        raise StorageError(f"{redact(url)} needs a package that is missing. {remedy}") from None
    except (ValueError, TypeError) as error:
        reason = _scrub(error, storage_options)
        raise InputError(f"Cannot open {redact(url)}: {reason}") from None
    store.invalidate_cache()
    return store, path


def is_local(store: Any) -> bool:
    return "file" in _protocols(store)


def is_object_store(store: Any) -> bool:
    return not _protocols(store).isdisjoint(_OBJECT_STORES)


def _protocols(store: Any) -> set[str]:
    return {store.protocol} if isinstance(store.protocol, str) else set(store.protocol)


@contextmanager
def storage_errors(url: Url, storage_options: StorageOptions = None) -> Iterator[None]:
    """Turn a store's errors into ours. The original is not chained: it may quote a secret."""
    try:
        yield
    except (DboostError, MemoryError):
        raise
    except Exception as error:
        name, reason = redact(url), _scrub(error, storage_options)
        if _NO_BUCKET.search(str(error)):
            raise InputError(f"No such bucket: {name}") from None
        if isinstance(error, FileNotFoundError | NotADirectoryError):
            raise InputError(f"No such file or folder: {name}") from None
        if isinstance(error, IsADirectoryError):
            raise InputError(f"{name} is a folder, not a file.") from None
        if "://" in name and (isinstance(error, PermissionError) or _REFUSAL.search(str(error))):
            raise StorageError(
                f"Access to {name} was refused ({reason}). "
                "Check the credentials in storage_options or the environment."
            ) from None
        raise StorageError(f"Cannot use {name}: {reason}") from None


def _scrub(error: Exception, storage_options: StorageOptions) -> str:
    text = redact(str(error)) or type(error).__name__
    variables = {name: os.environ[name] for name in os.environ if name.startswith(_STORE_VARIABLES)}
    for secret in _secrets({**variables, **(storage_options or {})}):
        text = text.replace(secret, "***")
    # Azure's errors go on with the whole reply.
    return text.strip().partition("\n")[0]


def _secrets(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and len(value) > 3 and _SECRET_OPTION.search(str(name)):
            yield value


def exists(url: Url, storage_options: StorageOptions = None) -> bool:
    """Whether a file or folder is there. A store that fails or refuses is an error, not a no."""
    with storage_errors(url, storage_options):
        store, path = filesystem(url, storage_options)
        try:
            store.info(path)
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True


def read_bytes(url: Url, storage_options: StorageOptions = None) -> bytes:
    with storage_errors(url, storage_options):
        store, path = filesystem(url, storage_options)
        return bytes(store.cat_file(path))


def write_bytes(url: Url, data: bytes, storage_options: StorageOptions = None) -> None:
    """Write a whole file, so that a reader sees the old content or the new, and never a part."""
    with storage_errors(url, storage_options):
        store, path = filesystem(url, storage_options)
        if is_local(store):
            _replace_file(Path(path), data)
        elif is_object_store(store):
            try:
                store.pipe_file(path, data)
            except FileNotFoundError:  # They have no folders that could be missing.
                raise FileNotFoundError("NoSuchBucket") from None
        else:
            draft = f"{path}.{uuid.uuid4().hex}.tmp"
            store.makedirs(store._parent(path), exist_ok=True)
            store.pipe_file(draft, data)
            store.mv(draft, path)


def _replace_file(path: Path, data: bytes) -> None:
    if path.exists() and not path.is_file():
        # A rename would destroy a device or a pipe; a folder raises here.
        path.write_bytes(data)
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                draft.chmod(path.stat().st_mode)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def scratch_file(cache_dir: str | None) -> IO[bytes]:
    """A private file without a name, which goes when it is closed or the process dies."""
    folder = cache_dir or tempfile.gettempdir()
    try:
        Path(folder).mkdir(mode=0o700, parents=True, exist_ok=True)
        return tempfile.TemporaryFile(prefix="dboost-", dir=folder)
    except OSError as error:
        raise StorageError(
            f"Cannot write to {folder}: {error.strerror}. Set cache_dir to another folder."
        ) from error
