"""The `dboost` command. Nothing heavy is imported until a subcommand runs."""

import gc

from dboost.cli.commands import main

__all__ = ["main", "run"]

_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def run() -> None:
    """`main` as a whole process, whose imports and end have no use for garbage collection."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        main(prog_name="dboost")
    finally:
        gc.freeze()
