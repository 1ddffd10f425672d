"""Which files a path, folder, glob or list means, and in what order."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from dboost.data import folders, storage
from dboost.data.folders import N_REQUESTS
from dboost.data.storage import StorageOptions, Url, redact, storage_errors
from dboost.data.threads import run_ahead
from dboost.errors import InputError

_MAGIC = re.compile(r"[*?\[]")
_BREAKS = re.compile(r"([0-9]+|/)")
_NOTES = (".crc", ".md", ".txt", ".json", ".yaml", ".yml", ".log", "_$folder$", "/")
_CSV = re.compile(r"\.([ct])sv(\.(gz|bz2|xz|zst|zip))?$", re.IGNORECASE)
_TABLE_FORMATS = {
    "Delta Lake": "deltalake.DeltaTable(path).to_pyarrow_table()",
    "Iceberg": "pyiceberg's table.scan().to_arrow()",
    "Hudi": "a snapshot read by Spark",
}


@dataclass(frozen=True)
class Listed:
    url: str  # as given, so it may hold a secret; absolute if local
    path: str  # within the store
    size: int
    depth: int  # how many of the folders in `path` were named outright

    def __repr__(self) -> str:
        return self.name

    @property
    def is_remote(self) -> bool:
        return "://" in self.url

    @property
    def name(self) -> str:
        if not self.is_remote:
            return self.path
        return redact(self.path if "://" in self.path else _origin(self.url) + self.path)


def _origin(url: str) -> str:
    return url[: url.index("://") + 3]


def list_files(urls: Sequence[Url], storage_options: StorageOptions) -> list[Listed]:
    """The data files, in natural order: part.2 comes before part.10."""

    def listed(url: str) -> list[Listed]:
        with storage_errors(url, storage_options):
            return _list(url, storage_options)

    texts = [os.fspath(url) for url in urls]
    is_remote = any("://" in text for text in texts)
    listings = run_ahead(listed, texts, N_REQUESTS) if is_remote else map(listed, texts)
    files = [file for listing in listings for file in listing]
    if len(urls) > 1:
        # Folders that tell the entries of a list apart are part of the data.
        levels = zip(*(file.path.split("/")[:-1] for file in files), strict=False)
        shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
        files = [Listed(file.url, file.path, file.size, min(file.depth, shared)) for file in files]
    return sorted(files, key=_natural_order)


def _natural_order(file: Listed) -> tuple[list[Any], str]:
    runs: list[Any] = _BREAKS.split(file.path)
    runs[1::2] = [-1 if run == "/" else int(run) for run in runs[1::2]]
    return runs, file.path


def _list(url: str, storage_options: StorageOptions) -> list[Listed]:
    if not url:
        raise InputError("The path of the data is empty.")
    _refuse_csv(redact(url), redact(url))
    store, path = storage.filesystem(url, storage_options)
    url, path = path if storage.is_local(store) else url, path.rstrip("/") or path
    root, found = path, None
    try:
        details = store.info(path)
    except FileNotFoundError:
        if not _MAGIC.search(redact(path)):
            _refuse_missing_bucket(store, path)
            raise
        root = _MAGIC.split(path)[0].rpartition("/")[0]
        _refuse_missing_bucket(store, root)
        patterns = path.removeprefix(root).strip("/").split("/")
        found = folders.matches(store, root or store.root_marker, patterns)
    if found is None:
        if details["size"] is None and details["type"] == "file":
            raise InputError(f"The server of {redact(url)} does not tell its size. Download it.")
        # Some tools mark a folder in a bucket with an empty object of its name.
        if details["type"] == "file" and (details["size"] or set(store.find(path)) <= {path}):
            return [Listed(url, path, details["size"], path.count("/"))]
        found = folders.contents(store, path)
    sizes = dict(folders.files(store, found))
    _refuse_table_format(store, root, sizes, redact(url))
    depth = root.count("/") + 1 if root else 0
    files = [
        Listed(url, name, size, depth)
        for name, size in sizes.items()
        if _is_data(name.split("/")[depth:])
    ]
    for file in files:
        if _CSV.search(file.path):
            _refuse_csv(file.path, file.name)
    if not files:
        raise InputError(f"No Parquet files in {redact(url)}")
    return files


def _refuse_missing_bucket(store: Any, path: str) -> None:
    """A store says that a bucket is missing only when it is asked to list it."""
    if hasattr(store, "split_path"):
        try:
            store.info(store.split_path(path)[0])
        except FileNotFoundError:
            raise FileNotFoundError("NoSuchBucket") from None


def _is_data(segments: Sequence[str]) -> bool:
    *parents, name = segments
    if name.startswith(("_", ".")) or not name or name.endswith(_NOTES):
        return False
    return not any(map(folders.is_hidden, parents))


def _refuse_csv(path: str, shown: str) -> None:
    if match := _CSV.search(path):
        separator = ", sep='\\t'" if match[1].lower() == "t" else ""
        raise InputError(
            f"{shown} is not Parquet. Pass it as a Dask DataFrame: "
            f"dask.dataframe.read_csv({shown!r}{separator})"
        )


def _refuse_table_format(store: Any, root: str, names: dict[str, int], shown: str) -> None:
    # The log lies beside the partitions, which a glob or a partition's own folder does not show.
    table = re.sub(r"(/[^/]*=[^/]*)+$", "", root)
    listing = "\n".join(names)
    if "/_delta_log/" in listing or store.exists(f"{table}/_delta_log"):
        found = "Delta Lake"
    elif re.search(r"/metadata/[^/\n]*\.metadata\.json", listing) or _is_iceberg_data(store, table):
        found = "Iceberg"
    elif "/.hoodie/" in listing or store.exists(f"{table}/.hoodie"):
        found = "Hudi"
    else:
        return
    raise InputError(
        f"{shown} is a table in {found} format, whose files may hold deleted rows. Pass "
        f"{_TABLE_FORMATS[found]}, or export the table's current rows to plain Parquet."
    )


def _is_iceberg_data(store: Any, folder: str) -> bool:
    metadata = folder.removesuffix("data") + "metadata"
    if not folder.endswith("/data") or not store.exists(metadata):
        return False
    return any(".metadata.json" in name for name in store.ls(metadata, detail=False))
