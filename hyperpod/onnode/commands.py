"""`hp.pyz`, as jobs and other work that outlives a call start it."""

from __future__ import annotations

import argparse
import json
import os
import shlex
import sys
from pathlib import Path

from hyperpod.errors import HyperPodError
from hyperpod.onnode.channel import ARCHIVE
from hyperpod.onnode.jobs.notice import deliver_at_end
from hyperpod.onnode.jobs.supervise import Attempt, say
from hyperpod.onnode.jobs.warning import warn_processes


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="hp.pyz")
    commands = parser.add_subparsers(dest="command", required=True)
    job = commands.add_parser("run", help="run a job's command")
    job.add_argument("--events", type=Path, required=True, help="the folder in which to record its start and end")
    job.add_argument("--secret", action="append", default=[], help="give it this secret, and mask that in its output")
    job.add_argument("--resume", type=int, default=0, help="requeue it at the time limit at most so often")
    job.add_argument("--grace", type=int, default=0, help="warn it so many seconds before the limit")
    job.add_argument("--copy-output", type=Path, help="copy its output to this file too")
    job.add_argument("argv", nargs="+")
    commands.add_parser("warn", help="send SIGUSR1 to this job's processes that have a handler")
    commands.add_parser("notify", help="post the notice").add_argument("events", type=Path)
    commands.add_parser("configuration", help="print a sweep task's variables").add_argument("index", type=int)
    commands.add_parser("import", help="import a container image").add_argument("request", type=json.loads)
    commands.add_parser("save", help="carry out the save or restore in this folder")
    return parser


def main() -> None:
    options = _parser().parse_args()
    try:
        if options.command == "run":
            attempt = Attempt(options.events, options.resume, options.grace)
            sys.exit(attempt.run(options.argv, options.secret, options.copy_output))
        elif options.command == "warn":
            print("listened" if warn_processes(os.environ["SLURM_JOB_ID"]) else "")
        elif options.command == "notify":
            deliver_at_end(options.events, ARCHIVE.parent)
        elif options.command == "import":
            from hyperpod.onnode.images import import_image

            import_image(options.request)
        elif options.command == "save":
            from hyperpod.onnode.save.launch import work

            work()
        else:
            variables = json.loads(ARCHIVE.with_name("tasks.json").read_text())[options.index]
            exports = (f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
            sys.stdout.buffer.write("".join(exports).encode())
    except HyperPodError as error:
        say(f"{error.message}: {error.fix}" if error.fix else error.message)
        sys.exit(1)
