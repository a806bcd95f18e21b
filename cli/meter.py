"""Progress of a transfer on stderr: a bar on a terminal, and otherwise a line now and then."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from hyperpod.progress import Progress
from hyperpod.wording import size_text

from .output import say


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
    return (
        f"{files}{size_text(progress.size / max(time.monotonic() - progress.began, 0.1))}/s" if progress.size else files
    )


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
