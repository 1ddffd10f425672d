"""Flags generated from the one definition of the options, and a command that groups them."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import click

from dboost.cli import values
from dboost.options import DEFAULTS, PLACE, SPECS

Parser = Callable[[Sequence[str]], Any]

PYTHON_ONLY = ("client", "callbacks")
TRAINING_OPTIONS = tuple(name for name in SPECS if name not in PYTHON_ONLY)

_TYPES: dict[str, Any] = {"int": int, "float": float}
_METAVARS = {
    "int": "N",
    "float": "X",
    "name": "COLUMN",
    "path": "FOLDER",
    "loss": "NAME",
    "memory_limit": "SIZE",
    "init_model": "MODEL",
}
_SEVERAL_WORDS: dict[str, tuple[str, Parser]] = {
    "names": ("NAME...", values.names),
    "mapping": ("NAME=VALUE...", values.mapping),
    "stage_search": ("NAME=N,N...", values.grid),
    "interaction_constraints": ("NAME,NAME...", values.name_lists),
    "class_weight": ("LABEL=WEIGHT...", values.class_weights),
    "validation": ("DATA|SHARE", values.data_or_share),
    "storage_options": ("NAME=VALUE...", values.settings),
}
_PAIR = re.compile(r"\w+=")


class Flag(click.Option):
    """A flag under a heading of the help. One with `parse` takes several words."""

    def __init__(
        self,
        names: Sequence[str],
        heading: str = "Options",
        parse: Parser | None = None,
        **more: Any,
    ) -> None:
        if parse:
            more |= {
                "multiple": True,
                "callback": lambda _, __, words: parse(words) if words else None,
            }
        super().__init__(names, **more)
        self.heading = heading


def flag_for(name: str) -> Flag:
    """The flag of an option. It gives None unless it is used, so the option keeps its default."""
    spec, default = SPECS[name], DEFAULTS[name]
    dashed = name.replace("_", "-")
    if name == "progress":
        help = "Report progress on stderr. Default: on."
        return Flag(["--progress/--no-progress"], spec.group, default=True, help=help)
    if spec.kind == "flag":
        return Flag([f"--{dashed}"], spec.group, is_flag=True, default=None, help=spec.help)
    help = spec.help if default is None else f"{spec.help} Default: {default}."
    if several := _SEVERAL_WORDS.get(name, _SEVERAL_WORDS.get(spec.kind)):
        return Flag([f"--{dashed}"], spec.group, several[1], metavar=several[0], help=help)
    return Flag(
        [f"--{dashed}"],
        spec.group,
        type=click.Choice(spec.choices) if spec.choices else _TYPES.get(spec.kind, str),
        metavar=_METAVARS.get(name, _METAVARS.get(spec.kind)),
        help=help,
    )


def cluster_flags() -> list[Flag]:
    return [
        Flag(
            ["--workers"],
            PLACE,
            type=click.IntRange(1, 1024),
            metavar="N",
            help="Start a Dask cluster of N processes on this machine, on loopback.",
        ),
        Flag(
            ["--worker-memory"],
            PLACE,
            metavar="SIZE",
            help="Dask's memory limit for each of --workers. Default: an even share.",
        ),
        Flag(["--scheduler"], PLACE, metavar="ADDRESS", help="Use this running Dask cluster."),
        Flag(
            ["--wait-for-workers"],
            PLACE,
            type=click.IntRange(1),
            metavar="N",
            help="Begin only once the cluster of --scheduler has N workers.",
        ),
    ]


class Command(click.Command):
    """Lists its flags by heading, and reads `--keep a b` as `--keep a --keep b`."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections.setdefault(getattr(parameter, "heading", "Options"), []).append(record)
        for heading in sorted(sections, key=lambda heading: heading != "Options"):
            with formatter.section(heading):
                formatter.write_dl(sections[heading])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, self._with_flags_repeated(args))

    def _with_flags_repeated(self, words: list[str]) -> list[str]:
        flags = {p.opts[0]: p for p in self.params if isinstance(p, click.Option) and not p.is_flag}
        arguments_due = sum(isinstance(p, click.Argument) and p.required for p in self.params)
        spelled: list[str] = []
        flag, value_due = None, False
        for position, word in enumerate(words):
            if value_due:
                value_due = False
            elif word == "--":
                return spelled + words[position:]
            elif word.startswith("-"):
                flag = flags.get(word.partition("=")[0])
                value_due = word in flags
            # Before the arguments, only NAME=VALUE can be told from one of them.
            elif (
                flag
                and flag.multiple
                and (arguments_due <= 0 or ("=" in str(flag.metavar) and _PAIR.match(word)))
            ):
                spelled.append(flag.opts[0])
            else:
                flag = None
                arguments_due -= 1
            spelled.append(word)
        return spelled
