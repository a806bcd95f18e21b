"""Results go to stdout; progress and questions go to stderr."""

import json
import shutil
import signal
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext

import typer

from hyperpod.errors import Progress, UsageError
from hyperpod.wording import aligned, size_text

_MOST_DRAWN = 200


def say(*messages: object) -> None:
    for message in messages:
        print(message, file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=str, ensure_ascii=False))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Nothing is cut, and only the last column wraps. A pipe, a long list and a narrow terminal get plain columns."""
    cells = [[header.upper() for header in headers], *(["-" if c in (None, "") else str(c) for c in r] for r in rows)]
    lines = aligned(cells)
    room = shutil.get_terminal_size().columns - lines[0].rindex(cells[0][-1])  # for the last column
    if not sys.stdout.isatty() or len(cells) > _MOST_DRAWN or room < 20:
        print("\n".join(lines))
        return
    from rich import console, table

    drawn = table.Table(
        *(table.Column(h, overflow="fold", no_wrap=h != cells[0][-1]) for h in cells[0]), box=None, pad_edge=False
    )
    for row in cells[1:]:
        drawn.add_row(*row)
    console.Console(markup=False, emoji=False, highlight=False).print(drawn)


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise UsageError(f"there is no terminal on which to ask: {question}", "pass --yes")
    typer.confirm(question, abort=True, err=True)


def _draw(progress: Progress, done: threading.Event) -> None:
    pause = 0.2 if sys.stderr.isatty() else 10
    if done.wait(pause):
        return
    from rich import console  # only now: most transfers end sooner than this loads
    from rich import progress as rich

    columns = "{task.description}", rich.BarColumn(16), rich.TaskProgressColumn(), "{task.fields[counts]}"
    bar = rich.Progress(*columns, rich.TimeRemainingColumn(), console=console.Console(stderr=True), transient=True)
    task, stage = bar.add_task("", counts=""), ""
    with bar if sys.stderr.isatty() else nullcontext():
        while not done.is_set():
            if progress.stage != stage:
                bar.reset(task, description=(stage := progress.stage), counts="")
            # Small files are bound by their number and large ones by their size, so each counts as 64 KiB more.
            moved, total = progress.size + progress.files * 2**16, progress.total_size + progress.total_files * 2**16
            bar.update(task, completed=moved, total=total, visible=total > 0, counts=counts_text(progress))
            if total and not sys.stderr.isatty():
                bar.console.print(bar)
            done.wait(pause)


def counts_text(progress: Progress) -> str:
    files = f"{progress.files:,}/{progress.total_files:,}  " if progress.total_files else ""
    rate = progress.size / max(time.monotonic() - progress.began, 0.1)
    return f"{files}{size_text(rate)}/s" if rate else files


@contextmanager
def metered() -> Iterator[Progress]:
    """Also treats `kill` and a closed terminal as Ctrl-C, so that transfers clean up after themselves."""
    progress, done = Progress(say), threading.Event()
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # nohup's choice stands
            signal.signal(number, signal.default_int_handler)
    drawing = threading.Thread(target=_draw, args=(progress, done), daemon=True)
    drawing.start()
    try:
        yield progress
    finally:
        done.set()
        drawing.join()
