"""The data sets of the race, written once as Parquet folders."""

import gzip
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

TARGET = "target"
QUERY = "query"
QUERY_ROWS = 50
CELLS_PER_FILE = 14_000_000
TEST_ROWS = 100_000
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")

Tables = Iterator[tuple[str, pa.Table]]  # "train" or "test", and one file's rows


def signal(values: np.ndarray, seed: int, output: int = 0) -> np.ndarray:
    """A score of about unit variance for `values[columns, rows]`: curves, steps, interactions."""
    random = np.random.default_rng([seed, output])
    strengths = 1 / np.sqrt(np.arange(2, 42))
    total = np.zeros(values.shape[1], np.float32)
    for term, strength in enumerate(strengths / np.linalg.norm(strengths)):
        a, b, c = (values[column] for column in random.integers(len(values), size=3))
        cut = random.normal(scale=0.7)
        match term % 5:
            case 0:
                effect = 1.5 * np.tanh(a - cut)
            case 1:
                effect = 1.4 * np.sin(2 * a + cut)
            case 2:
                effect = a * b
            case 3:
                effect = 2 * (a > cut) * np.tanh(b)
            case _:
                effect = 2 * ((a > cut) & (b < 0.5)) * (np.abs(c) - 0.8)
        total += float(strength * random.choice([-1, 1])) * effect
    return total


def draw_target(kind: str, values: np.ndarray, seed: int, random: np.random.Generator) -> Any:
    score = signal(values, seed)
    noise = random.standard_normal(len(score))
    match kind:
        case "binary":
            return (1.3 * score + random.logistic(size=len(score)) > 0).astype(np.int8)
        case "classes":
            scores = np.stack([score, *(signal(values, seed, k) for k in range(1, 6))])
            return (2 * scores + random.gumbel(size=scores.shape)).argmax(axis=0).astype(np.int8)
        case "counts":
            return random.poisson(np.exp(score / 2)).astype(np.float32)
        case "amounts":
            return random.gamma(2, np.exp(score / 2) / 2).astype(np.float32)
        case "relevance":
            return np.digitize(score + noise, [0.3, 1.2, 2.0, 2.8]).astype(np.int8)
    return (score + noise / 2).astype(np.float32)


def dense(values: np.ndarray, random: np.random.Generator) -> list[Any]:
    """Floats, a quarter of them skewed."""
    return [np.exp(column) if index % 4 == 3 else column for index, column in enumerate(values)]


def mostly_zeros(values: np.ndarray, random: np.random.Generator) -> list[Any]:
    """95% zeros. The values change in place, so the target depends on what is left."""
    values[values < 1.645] = 0
    return list(values)


def mixed(values: np.ndarray, random: np.random.Generator) -> list[Any]:
    """Eight text columns of 3 to 1,000 unevenly common levels, then floats; 10% nulls in half."""
    columns = []
    for index, column in enumerate(values):
        nulls = random.random(len(column)) < 0.1 if index % 2 else None
        if index < 8:
            n_levels = (3, 7, 12, 30, 60, 120, 250, 1000)[index]
            levels = (n_levels * random.random(len(column)) ** 2).astype(np.int32)
            column[:] = np.random.default_rng(index).standard_normal(n_levels)[levels]
            names = pa.array([f"level {level}" for level in range(n_levels)])
            columns.append(names.take(pa.array(levels, mask=nulls)))
        else:
            columns.append(pa.array(column, mask=nulls))
    return columns


def synthetic(
    n_rows: int,
    n_columns: int,
    target: str,
    columns: Callable[[np.ndarray, np.random.Generator], list[Any]],
    seed: int,
    scale: float,
) -> Tables:
    n_rows = max(500, round(n_rows * scale))
    n_files = max(2, -(-n_rows * n_columns // CELLS_PER_FILE))
    sizes = [(n_rows + index) // n_files for index in range(n_files)]
    n_test_rows = min(max(n_rows // 4, 5_000), TEST_ROWS)
    for index, size in enumerate([n_test_rows, *sizes]):
        random = np.random.default_rng([seed, index, n_columns])
        values = random.standard_normal((n_columns, size), dtype=np.float32)
        table = {f"x{number}": column for number, column in enumerate(columns(values, random))}
        table[TARGET] = draw_target(target, values, seed, random)
        if target == "relevance":
            table[QUERY] = index * CELLS_PER_FILE + np.arange(size) // QUERY_ROWS
        yield "train" if index else "test", pa.table(table)


def _halves(table: pa.Table, scale: float) -> Tables:
    table = table.take(np.arange(0, len(table), max(1, round(1 / scale))))
    yield "train", table.slice(0, len(table) // 2)
    yield "train", table.slice(len(table) // 2)


def fashion_mnist(seed: int, scale: float) -> Tables:
    """The images of Debian's package dataset-fashion-mnist."""

    def read(prefix: str) -> pa.Table:
        images, labels = (
            gzip.decompress((FASHION_MNIST / f"{prefix}-{name}-ubyte.gz").read_bytes())
            for name in ("images-idx3", "labels-idx1")
        )
        pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 784).T.copy()
        columns = {f"x{number}": column for number, column in enumerate(pixels)}
        return pa.table(columns | {TARGET: np.frombuffer(labels, np.uint8, offset=8)})

    yield "test", read("t10k")
    yield from _halves(read("train"), scale)


def flights(seed: int, scale: float) -> Tables:
    from examples.flights import read_flights

    frame = read_flights().rename(columns={"late": TARGET}).astype({TARGET: np.int8})
    # The peers take no timestamps.
    frame["time_hour"] = frame["time_hour"].dt.as_unit("s").astype(np.int64)
    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata()
    held_out = np.random.default_rng(seed).random(len(table)) < 0.2
    yield "test", table.filter(held_out)
    yield from _halves(table.filter(~held_out), scale)


@dataclass(frozen=True)
class Shape:
    """A data set and how it is raced. Shapes with the same `data` name share their files."""

    data: str
    tables: Callable[[int, float], Tables]
    options: Mapping[str, Any]  # under dboost's names
    n_classes: int = 0
    contestants: tuple[str, ...] = field(
        default=("dboost", "xgboost", "lightgbm", "lightgbm-quantised")
    )


def _shape(
    n_rows: int,
    n_columns: int,
    target: str,
    stages: int,
    loss: str,
    columns: Callable[[np.ndarray, np.random.Generator], list[Any]] = dense,
) -> Shape:
    options = {"n_estimators": stages, "loss": loss}
    return Shape(
        data=f"{columns.__name__}-{target}-{n_rows}x{n_columns}",
        tables=partial(synthetic, n_rows, n_columns, target, columns),
        options=options | ({"group": QUERY} if target == "relevance" else {}),
        n_classes={"binary": 2, "classes": 6}.get(target, 0),
    )


_HUGE = _shape(20_000_000, 28, "binary", 20, "log_loss")
SHAPES = {
    "tall": _shape(4_000_000, 28, "binary", 100, "log_loss"),
    "huge": Shape(
        _HUGE.data,
        _HUGE.tables,
        {**_HUGE.options, "memory_limit": "256MB"},
        n_classes=2,
        contestants=("dboost", "xgboost-external"),
    ),
    "small": _shape(30_000, 17, "real", 100, "squared_error"),
    "tiny": _shape(500, 17, "real", 100, "squared_error"),
    "wide": _shape(200_000, 500, "real", 50, "squared_error"),
    "classes": _shape(500_000, 45, "classes", 20, "log_loss"),
    "categories": _shape(3_000_000, 20, "binary", 50, "log_loss", mixed),
    "zeros": _shape(500_000, 200, "binary", 50, "log_loss", mostly_zeros),
    "fashion": Shape("fashion", fashion_mnist, {"n_estimators": 10, "loss": "log_loss"}, 10),
    "flights": Shape("flights", flights, {"n_estimators": 100, "loss": "log_loss"}, 2),
    "squared": _shape(1_000_000, 28, "real", 50, "squared_error"),
    "absolute": _shape(1_000_000, 28, "real", 50, "absolute_error"),
    "huber": _shape(1_000_000, 28, "real", 50, "huber:1.0"),
    "quantile": _shape(1_000_000, 28, "real", 50, "quantile:0.9"),
    "poisson": _shape(1_000_000, 28, "counts", 50, "poisson"),
    "tweedie": _shape(1_000_000, 28, "counts", 50, "tweedie:1.5"),
    "gamma": _shape(1_000_000, 28, "amounts", 50, "gamma"),
    "binary": _shape(1_000_000, 28, "binary", 50, "log_loss"),
    "ranking": _shape(1_000_000, 28, "relevance", 50, "lambdarank"),
}


def generate(shape: Shape, data_dir: Path, seed: int = 0, scale: float = 1.0) -> Path:
    """The folder that holds the shape's `train/` and `test/`, written unless it exists."""
    folder = data_dir / f"{shape.data}-seed{seed}-scale{scale:g}"
    if folder.exists():
        return folder
    data_dir.mkdir(parents=True, exist_ok=True)
    # Renamed when whole, so that an interrupted run leaves no short data set to be raced later.
    with tempfile.TemporaryDirectory(dir=data_dir) as scratch:
        draft = Path(scratch, "draft")
        for index, (split, table) in enumerate(shape.tables(seed, scale)):
            (draft / split).mkdir(parents=True, exist_ok=True)
            pq.write_table(table, draft / split / f"part.{index:04}.parquet")
        shutil.move(draft, folder)
    return folder
