"""hp rehearse"""

import signal
import sys

import typer

from hyperpod.sandbox import rehearsal
from hyperpod.target import DEFAULT_FILE

from .options import File
from .output import print_table, say

app = typer.Typer()


@app.command()
def rehearse(file: File = DEFAULT_FILE) -> None:
    """Bring the file's cluster up in a sandbox, run a job, and tear it down. Example: hp rehearse -f big.yaml"""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the sandbox is stopped
    stages: list[rehearsal.Stage] = []
    try:
        stages.extend(rehearsal.rehearse(file, say))
    finally:
        if stages:
            say("")
            print_table(("stage", "seconds"), [(name, f"{seconds:.1f}") for name, seconds in stages])
    print(f"The rehearsal passed in {sum(stage.seconds for stage in stages):.0f} s. Nothing reached AWS.")
