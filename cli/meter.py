"""Progress of a transfer on stderr: a bar on a terminal, and otherwise a line now and then."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from hyperpod.progress import Progress
from hyperpod.wording import size_text

from .output import say

_BAR_WIDTH = 16
_ERASE = "\r\x1b[K"


class Meter(Progress):
    def __init__(self) -> None:
        self.on_terminal = sys.stderr.isatty()
        super().__init__(self._say)

    def _say(self, message: str) -> None:
        say(_ERASE * self.on_terminal + message)

    def begin(self, stage: str, files: int = 0, size: int = 0) -> None:
        self._began = time.monotonic()
        super().begin(stage, files, size)

    def draw(self) -> None:
        if not (self.total_files or self.total_size):
            return
        line = progress_line(self, time.monotonic() - self._began)
        print(_ERASE + line[:79] if self.on_terminal else line + "\n", end="", file=sys.stderr, flush=True)


def progress_line(progress: Progress, seconds: float) -> str:
    """Small files are bound by their number and large ones by their size, so each counts as 64 KiB more."""
    weight = 2**16
    done, whole = progress.size + progress.files * weight, progress.total_size + progress.total_files * weight
    share = done / max(whole, done, 1)
    words = [progress.stage, ("#" * int(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, "-"), f"{share:4.0%}"]
    if progress.total_files:
        words.append(f"{progress.files:,}/{progress.total_files:,}")
    if share and seconds:
        left = round(seconds / share - seconds)
        words.append(
            f"{size_text(progress.size / seconds)}/s" if progress.size else f"{progress.files / seconds:.0f}/s"
        )
        words.append(f"{left // 3600}:{left // 60 % 60:02}:{left % 60:02} left")
    return "  ".join(words)


@contextmanager
def metered() -> Iterator[Meter]:
    """Also treats `kill` and a closed terminal as Ctrl-C, so that transfers clean up after themselves."""
    meter, done = Meter(), threading.Event()

    def keep_drawing() -> None:
        while not done.wait(0.2 if meter.on_terminal else 10):
            meter.draw()

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # nohup's choice stands
            signal.signal(number, signal.default_int_handler)
    drawing = threading.Thread(target=keep_drawing, daemon=True)
    drawing.start()
    try:
        yield meter
    finally:
        done.set()
        drawing.join()
        print(_ERASE * meter.on_terminal, end="", file=sys.stderr, flush=True)
