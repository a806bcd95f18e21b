"""One command on many nodes, over SSH from the controller.

It emits an item per event: [instance, "out" | "err", bytes as Latin-1] or
[instance, "exit" | "refused" | "lost" | "timeout", status or reason]. "refused" means that the command never started.
"""

from __future__ import annotations

import asyncio
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from hyperpod.onnode.channel import AfterMark, emit, marked

AT_ONCE = 128
_LONGEST_LINE = 64 * 1024


class Host(NamedTuple):
    id: str
    address: str
    host_keys: str
    here: bool  # it is the controller itself


def ssh_command(node: Host, line: str, scratch: str) -> list[str]:
    """Host keys are those learned over SSM; failing that, those first seen from here, inside the VPC."""
    if node.host_keys:
        known_hosts, checking = Path(scratch, node.id), "yes"
        known_hosts.write_text(node.host_keys)
    else:
        known_hosts, checking = Path("~/.ssh/hyperpod-kit_known_hosts"), "accept-new"
    settings = {
        "BatchMode": "yes",
        "ConnectTimeout": 10,
        "ServerAliveInterval": 10,
        "LogLevel": "ERROR",
        "ControlPath": "none",
        "HostKeyAlias": node.id,
        "UserKnownHostsFile": known_hosts,
        "StrictHostKeyChecking": checking,
        "CheckHostIP": "no",
        "UpdateHostKeys": "no",
        "KexAlgorithms": "^curve25519-sha256",  # a tenth of the default's CPU, which a small controller lacks
    }
    options = [f"-o{name}={value}" for name, value in settings.items()]
    return ["ssh", "-T", *options, "-E", f"{scratch}/{node.id}.log", node.address, line]


async def pass_on(stream: Any, instance: str, kind: str) -> bool:
    """Whether the command started."""
    after_mark, rest = AfterMark(), b""
    while chunk := await stream.read(_LONGEST_LINE):
        rest += after_mark(chunk)
        end = rest.rfind(b"\n") + 1 if len(rest) < _LONGEST_LINE else len(rest)
        if end:
            emit([instance, kind, rest[:end].decode("latin-1")])
            rest = rest[end:]
    if rest:
        emit([instance, kind, rest.decode("latin-1")])
    return after_mark.started


async def feed(stream: Any, data: bytes) -> None:
    with suppress(ConnectionError):
        stream.write(data)
        await stream.drain()
        stream.close()


async def run_on(node: Host, line: str, stdin: bytes, timeout: float | None, scratch: str) -> tuple[str, object]:
    argv = [os.environ.get("SHELL", "/bin/sh"), "-c", line] if node.here else ssh_command(node, line, scratch)
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*argv, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
    work = asyncio.gather(
        pass_on(process.stdout, node.id, "out"),
        pass_on(process.stderr, node.id, "err"),
        feed(process.stdin, stdin),
        process.wait(),
    )
    try:
        started, _, _, status = await asyncio.wait_for(work, timeout)
    except asyncio.TimeoutError:
        return "timeout", f"did not finish within {timeout:g} seconds"
    finally:
        if process.returncode is None:
            with suppress(OSError):
                os.killpg(process.pid, 15)
    log = Path(scratch, f"{node.id}.log")
    said = log.read_text(errors="replace").strip().rpartition("\n")[2] if log.exists() else ""
    if not started:
        # Only these are sure to come before the command is sent.
        refused = ("Permission denied", "Host key verification failed", "connect to host", "kex_exchange", "banner")
        return "refused" if any(words in said for words in refused) else "lost", said or "the login failed"
    return ("lost", said) if status == 255 and said else ("exit", status if status >= 0 else 128 - status)


def relay(hosts: list[Host], line: str, stdin: str, timeout: float | None) -> None:
    async def run_on_all(scratch: str) -> None:
        places = asyncio.Semaphore(AT_ONCE)

        async def in_turn(node: Host) -> None:
            async with places:
                emit([node.id, *await run_on(node, marked(line), stdin.encode("latin-1"), timeout, scratch)])

        work = asyncio.gather(*(in_turn(Host(*host)) for host in hosts))
        asyncio.get_running_loop().add_reader(0, work.cancel)  # stdin ends when the user gives up: start no more
        with suppress(asyncio.CancelledError):
            await work

    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(run_on_all(scratch))
