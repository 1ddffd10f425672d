"""The `dboost` command. Nothing heavy is imported until a subcommand runs."""

from dboost.cli.commands import main

__all__ = ["main"]
