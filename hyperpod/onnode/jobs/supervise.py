"""Run a job's command in the batch step: give it its secrets, record its end, and requeue it when that is due."""

from __future__ import annotations

import argparse
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from hyperpod.onnode.channel import ARCHIVE
from hyperpod.onnode.jobs import FAILURES, ledger, secrets, streams
from hyperpod.onnode.jobs.states import EVENTS, OUT_OF_TIME, STOPPED, newest_first
from hyperpod.onnode.jobs.warning import warn_processes
from hyperpod.portable.slurm import Slurm, SlurmError, SlurmJob, run_slurm
from hyperpod.waiting import ticks

CHECKPOINTED = (0, 75, 128 + signal.SIGUSR1, 128 + signal.SIGTERM)  # how programs leave when warned; 75 is EX_TEMPFAIL
MOST_NODE_FAULTS = 5  # as Slurm's MaxBatchRequeue, which does not count our requeues
_PASSED_ON = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM)


def say(message: str) -> None:
    with suppress(OSError):
        print(f"hp: {message}", file=sys.stderr, flush=True)


def run_job(*arguments: str) -> int:
    parser = argparse.ArgumentParser(prog="hp.pyz run")
    parser.add_argument("--events", type=Path, required=True, help="the folder in which to record its start and end")
    parser.add_argument("--secret", action="append", default=[], help="give it this, and mask that in its output")
    parser.add_argument("--resume", type=int, default=0, help="requeue it at the time limit at most so often")
    parser.add_argument("--grace", type=int, default=0, help="warn it so many seconds before the limit")
    parser.add_argument("--copy-output", type=Path, help="copy its output to this file too")
    parser.add_argument("argv", nargs="+")
    asked = parser.parse_args(arguments)
    return Attempt(asked.events, asked.resume, asked.grace).run(asked.argv, asked.secret, asked.copy_output)


class Attempt:
    """One run of the batch script."""

    def __init__(self, events: Path, resume: int, grace: int) -> None:
        self.events, self.resume, self.grace = events, resume, grace
        env = os.environ
        # One task of an array has the array's own SLURM_JOB_ID, and requeueing that would requeue them all.
        array = env.get("SLURM_ARRAY_JOB_ID")
        self.job = f"{array}_{env['SLURM_ARRAY_TASK_ID']}" if array else env["SLURM_JOB_ID"]
        self.nodes, self.restarts = int(env["SLURM_JOB_NUM_NODES"]), int(env.get("SLURM_RESTART_COUNT", 0))
        self.failures = Path(env["HP_RUN_DIR"], FAILURES)
        self.stopped = False  # by Slurm: cancelled, timed out or requeued

    def note(self, state: str, **details: Any) -> None:
        event = {"job": self.job, "configuration": os.environ.get("HP_CONFIGURATION"), "state": state, **details}
        try:
            ledger.note(self.events, {**event, "time": int(time.time())})
        except OSError as error:
            say(f"could not record that this job is {state}: {error}")

    def run(self, argv: Sequence[str], secret_names: Sequence[str], log: Path | None) -> int:
        values = {name: secrets.read(name) for name in secret_names}
        resumed, start = self._times_warned(), time.monotonic()
        self.failures.unlink(missing_ok=True)
        with _copying_output(log, list(values.values())):
            if self.restarts:
                say(f"attempt {self.restarts + 1} of job {self.job}")
            self.note("running")
            if resumed > self.resume:  # the program requeued itself, as Lightning does
                status = self._out_of_tries()
            else:
                with self._started(argv, values) as child:
                    status = self._wait_or_resume(child, resumed)
        self._note_end(status, int(time.monotonic() - start))
        self._remove_local_folder()
        return status

    def _in_queue(self) -> SlurmJob:
        for job in Slurm().queue([self.job], timeout=30):
            return job
        raise SlurmError(f"Slurm does not know job {self.job}")

    def _note_end(self, status: int, seconds: int) -> None:
        if not self.stopped:
            return self.note("failed" if status else "done", status=status, seconds=seconds)
        ending = "CANCELLED"  # a program may answer SIGTERM by saving and exiting 0, but that is not done
        with suppress(SlurmError):
            ending = "TIMEOUT" if self._in_queue().reason == "TimeLimit" else ending
        status = OUT_OF_TIME if ending == "TIMEOUT" else STOPPED
        return self.note("failed", status=status, seconds=seconds, ending=ending)

    def _times_warned(self) -> int:
        if not (self.resume and self.restarts):
            return 0
        events = newest_first(self.events / EVENTS, f'"job": "{self.job}"')
        return next((event["warned"] for event in events if "warned" in event), 0)

    @contextmanager
    def _started(self, argv: Sequence[str], values: dict[str, str]) -> Iterator[subprocess.Popen[bytes]]:
        pipe = subprocess.PIPE if values else None
        apart = pipe and not os.path.sameopenfile(1, 2)
        errors = pipe if apart or not pipe else subprocess.STDOUT
        child = subprocess.Popen(argv, env={**os.environ, **values}, stdout=pipe, stderr=errors)

        def pass_on(number: int, _: object) -> None:
            self.stopped |= number == signal.SIGTERM
            if argv[0] != "srun" or number != signal.SIGTERM:  # srun would answer by killing its tasks outright
                child.send_signal(number)

        for number in _PASSED_ON:  # a script's own --signal=B:... arrives here
            signal.signal(number, pass_on)
        pipes = ((child.stdout, 1), (child.stderr, 2))
        outputs = [(iter(partial(os.read, source.fileno(), 1 << 16), b""), fd) for source, fd in pipes if source]
        pumps = [streams.pump(streams.masked(chunks, values.values()), fd) for chunks, fd in outputs]
        yield child
        for pump in pumps:
            pump.join(5)  # a process left in the background keeps the pipe open

    def _wait_or_resume(self, child: subprocess.Popen[bytes], resumed: int) -> int:
        if not self.resume or self._ends_before(child, self.grace):
            return self._judge(child.wait())
        self.note("running", warned=resumed + 1)
        listened = self._warn()
        say("the time limit is near: " + ("sent SIGUSR1" if listened else "no process has a handler for SIGUSR1"))
        last = resumed >= self.resume
        if last or self._ends_before(child, min(20, self.grace // 3)):
            status = self._judge(child.wait())
            if self.stopped or not listened or status not in CHECKPOINTED:
                return status
        if last:
            return self._out_of_tries()
        self._requeue(f"resuming, time {resumed + 1} of at most {self.resume}")
        return OUT_OF_TIME

    def _out_of_tries(self) -> int:
        say(f"out of time after resuming {self.resume} times: the work is not finished")
        return OUT_OF_TIME

    def _ends_before(self, child: subprocess.Popen[bytes], margin: int) -> bool:
        """Wait for the child, until `margin` seconds are left. Slurm is asked again, as the limit can change."""
        deadline = time.monotonic() + 3600 + margin
        while True:
            asked, pause = time.monotonic(), 10
            with suppress(SlurmError):
                left = self._in_queue().seconds_left
                deadline, pause = asked + (3600 + margin if left is None else left), 300
            remaining = deadline - margin - time.monotonic()
            if remaining < 1:
                return self.stopped or child.poll() is not None
            with suppress(subprocess.TimeoutExpired):
                child.wait(min(remaining, pause))
                return True

    def _on_each_node(self, *argv: str) -> str:
        spread = (f"--nodes={self.nodes}", f"--ntasks={self.nodes}", "--ntasks-per-node=1")
        return run_slurm(["srun", "--overlap", *spread, *argv], timeout=60)

    def _warn(self) -> bool:
        if self.nodes == 1:
            return warn_processes(os.environ["SLURM_JOB_ID"]) > 0
        try:
            return "listened" in self._on_each_node(sys.executable, "-I", str(ARCHIVE), "warn")
        except SlurmError as error:
            say(f"could not warn every node: {error}")
            return True  # some may have heard, and then an exit status of 0 is not success

    def _judge(self, returncode: int) -> int:
        """The exit status. The survivors of a dead node often fail before Slurm notices: that is no real failure."""
        with suppress(OSError, ValueError, IndexError):
            returncode = returncode and int(self.failures.read_text().split()[0])
            self.failures.unlink()
        if returncode and not self.stopped and self.restarts < self.resume + MOST_NODE_FAULTS:
            with suppress(SlurmError):
                if faulty := self._faulty_node():
                    self._requeue(f"node {faulty} has failed")
        return 128 - returncode if returncode < 0 else returncode

    def _faulty_node(self) -> str | None:
        slurm = Slurm()
        addresses = slurm.addresses(self._in_queue().nodes)  # --auto-resume swaps nodes under a running job
        port = int(slurm.setting("SlurmdPort")) if self.nodes > 1 else None
        for node in (node for node in slurm.nodes() if node.name in addresses):
            if node.state.startswith(("down", "fail")) or (port and not _answers(addresses[node.name], port)):
                return node.name
        return None

    def _requeue(self, why: str) -> None:
        """Returns only if the job is ending anyway, or Slurm refuses, as it does under --no-requeue."""
        try:
            # Requeueing would bring back a job that someone has just cancelled.
            if self._in_queue().state != "RUNNING":
                return
            say(f"{why}: requeueing")
            self.note("waiting")
            Slurm().requeue(self.job)
        except SlurmError as error:
            if not self.stopped:  # else Slurm's SIGTERM has reached scontrol too
                say(f"Slurm would not requeue the job: {error}")
                return
        for _ in ticks(60, longest=0.1):
            if self.stopped:
                break
        self._remove_local_folder()  # only now: it can take longer than was left
        sys.exit(STOPPED)

    def _remove_local_folder(self) -> None:
        folder = os.environ.get("HP_LOCAL_DIR", "")
        if folder.endswith(f"/hp-job-{os.environ['SLURM_JOB_ID']}"):
            if self.nodes > 1 and not self.stopped:
                with suppress(SlurmError):
                    self._on_each_node("rm", "-rf", "--one-file-system", folder)
            shutil.rmtree(folder, ignore_errors=True)


def _answers(address: str, port: int) -> bool:
    try:
        socket.create_connection((address, port), timeout=10).close()
    except socket.gaierror:
        return True  # says nothing about the node
    except OSError:
        return False
    return True


@contextmanager
def _copying_output(log: Path | None, hidden: list[str]) -> Iterator[None]:
    """A script with its own --output keeps it, and its srun lines may write there too: the run's log gets a copy."""
    ended, pumps = threading.Event(), []
    if log:
        descriptor = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)
        for path in {Path(f"/proc/self/fd/{number}").resolve() for number in (1, 2)} - {log.resolve()}:
            if path.is_file():
                chunks = streams.growing(path, path.stat().st_size, ended)
                pumps.append(streams.pump(streams.masked(chunks, hidden), descriptor))
    try:
        yield
    finally:
        ended.set()
        for pump in pumps:
            pump.join(10)
