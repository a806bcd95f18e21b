"""Results go to stdout; progress and questions go to stderr."""

import json
import sys
from collections.abc import Iterable, Sequence

import typer

from hyperpod.errors import UsageError


def say(message: object) -> None:
    print(message, file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=str, ensure_ascii=False))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain aligned columns: nothing is cut, `grep` and `awk` work, and 10,000 rows cost nothing."""
    cells = [[header.upper() for header in headers], *(["-" if c in (None, "") else str(c) for c in r] for r in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    print("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells))


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise UsageError(f"there is no terminal on which to ask: {question}", "pass --yes")
    typer.confirm(question, abort=True, err=True)
