"""Results go to stdout; progress and questions go to stderr."""

import json
import sys
from collections.abc import Iterable, Sequence

import typer

from hyperpod.errors import UsageError
from hyperpod.wording import aligned

_MOST_DRAWN = 200


def say(message: object) -> None:
    print(message, file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=str, ensure_ascii=False))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Nothing is cut. A pipe gets plain columns, for `grep` and `awk`; so does a list too long for rich."""
    cells = [[header.upper() for header in headers], *(["-" if c in (None, "") else str(c) for c in r] for r in rows)]
    if not sys.stdout.isatty() or len(cells) > _MOST_DRAWN:
        print("\n".join(aligned(cells)))
        return
    from rich import console, table

    drawn = table.Table(*(table.Column(header, overflow="fold") for header in cells[0]), box=None, pad_edge=False)
    for row in cells[1:]:
        drawn.add_row(*row)
    console.Console(markup=False, emoji=False, highlight=False).print(drawn)


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise UsageError(f"there is no terminal on which to ask: {question}", "pass --yes")
    typer.confirm(question, abort=True, err=True)
