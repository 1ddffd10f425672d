"""Write options.md from the definition of the options: python docs/generate_options.py"""

from itertools import groupby
from pathlib import Path

from dboost.options import DEFAULTS, SPECS, Spec

PAGE = Path(__file__).with_name("options.md")
INTRODUCTION = """\
# Options

<!-- Written by docs/generate_options.py from dboost/options.py. Edit those, not this page. -->

`train`, `prepare`, `cv` and the estimators take these as keywords, and the
[command line](command-line.md) as flags with dashes. `None` always asks for the default. Where no
default is shown, the option is off, or its default depends on the method or
[the data](defaults.md). The classic methods are [`residual` and `adaboost`](algorithms.md).
"""
KINDS = {
    "int": "integer",
    "float": "number",
    "flag": "`True`, `False`",
    "name": "name",
    "names": "list of names",
    "path": "path",
    "mapping": "dict",
    "other": "",
}


def accepted(spec: Spec) -> str:
    if spec.choices:
        return ", ".join(f'`"{choice}"`' for choice in spec.choices)
    limits = {"from": spec.low, "above": spec.above, "up to": spec.high}
    words = [f"{word} {limit:,}" for word, limit in limits.items() if limit is not None]
    return " ".join([KINDS[spec.kind], *words])


def row(name: str) -> str:
    default = "" if DEFAULTS[name] is None else f"`{DEFAULTS[name]!r}`".replace("'", '"')
    return f"| `{name}` | {accepted(SPECS[name])} | {default} | {SPECS[name].help} |"


def page() -> str:
    lines = [INTRODUCTION]
    for group, names in groupby(SPECS, lambda name: SPECS[name].group):
        lines += [f"## {group}", "", "| Option | Takes | Default | Meaning |", "|---|---|---|---|"]
        lines += [*map(row, names), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
