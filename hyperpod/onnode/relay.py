"""Runs on the controller: one command on many nodes over SSH. Standard library only, Python 3.10.

Reads one line of JSON, then prints a JSON line per event: [instance, "out" | "err", bytes as Latin-1] or
[instance, "exit" | "refused" | "lost" | "timeout", status or reason]. "refused" means that the command never started.
"""

import asyncio
import json
import os
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

AT_ONCE = 128
_STARTED = b"hp-started\n"
_LONGEST_LINE = 64 * 1024


def emit(*event: object) -> None:
    print(json.dumps(event), flush=True)


def ssh_command(node: dict[str, str], line: str, scratch: str) -> list[str]:
    """Host keys are those learned over SSM; failing that, those first seen from here, inside the VPC."""
    if node["host_keys"]:
        known_hosts, checking = Path(scratch, node["id"]), "yes"
        known_hosts.write_text(node["host_keys"])
    else:
        known_hosts, checking = Path("~/.ssh/hyperpod-kit_known_hosts"), "accept-new"
    settings = {
        "BatchMode": "yes",
        "ConnectTimeout": 10,
        "ServerAliveInterval": 10,
        "LogLevel": "ERROR",
        "ControlPath": "none",
        "HostKeyAlias": node["id"],
        "UserKnownHostsFile": known_hosts,
        "StrictHostKeyChecking": checking,
        "CheckHostIP": "no",
        "UpdateHostKeys": "no",
        "KexAlgorithms": "^curve25519-sha256",  # a tenth of the default's CPU, which a small controller lacks
    }
    options = [f"-o{name}={value}" for name, value in settings.items()]
    return ["ssh", "-T", *options, "-E", f"{scratch}/{node['id']}.log", node["address"], line]


async def pass_on(stream: Any, instance: str, kind: str) -> bool:
    """Whether the command started. What comes before its mark is the shell's start-up noise."""
    started, rest = False, b""
    while chunk := await stream.read(_LONGEST_LINE):
        rest += chunk
        if not started:
            _, mark, after = rest.partition(_STARTED)
            if not mark:
                continue
            started, rest = True, after
        end = rest.rfind(b"\n") + 1 if len(rest) < _LONGEST_LINE else len(rest)
        if end:
            emit(instance, kind, rest[:end].decode("latin-1"))
            rest = rest[end:]
    if started and rest:
        emit(instance, kind, rest.decode("latin-1"))
    return started


async def feed(stream: Any, data: bytes) -> None:
    with suppress(ConnectionError):
        stream.write(data)
        await stream.drain()
        stream.close()


async def run(node: dict[str, str], request: dict[str, Any], scratch: str) -> tuple[str, object]:
    line = f"echo hp-started; echo hp-started >&2; {request['line']}"
    argv = [os.environ.get("SHELL", "/bin/sh"), "-c", line] if node["here"] else ssh_command(node, line, scratch)
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*argv, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True)
    work = asyncio.gather(
        pass_on(process.stdout, node["id"], "out"),
        pass_on(process.stderr, node["id"], "err"),
        feed(process.stdin, request["stdin"].encode("latin-1")),
        process.wait(),
    )
    try:
        started, _, _, status = await asyncio.wait_for(work, request["timeout"])
    except asyncio.TimeoutError:  # noqa: UP041 (a different class before Python 3.11)
        return "timeout", f"did not finish within {request['timeout']:g} seconds"
    finally:
        if process.returncode is None:
            with suppress(OSError):
                os.killpg(process.pid, 15)
    log = Path(scratch, f"{node['id']}.log")
    complaint = log.read_text(errors="replace").strip().rpartition("\n")[2] if log.exists() else ""
    if not started:
        # Only these are sure to come before the command is sent.
        refused = ("Permission denied", "Host key verification failed", "connect to host", "kex_exchange", "banner")
        return "refused" if any(words in complaint for words in refused) else "lost", complaint or "the login failed"
    return ("lost", complaint) if status == 255 and complaint else ("exit", status if status >= 0 else 128 - status)


async def main(request: dict[str, Any], scratch: str) -> None:
    places = asyncio.Semaphore(AT_ONCE)

    async def run_in_turn(node: dict[str, str]) -> None:
        async with places:
            emit(node["id"], *await run(node, request, scratch))

    work = asyncio.gather(*map(run_in_turn, request["nodes"]))
    asyncio.get_running_loop().add_reader(0, work.cancel)  # stdin ends when the user gives up: start no more
    with suppress(asyncio.CancelledError):
        await work


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(json.loads(sys.stdin.buffer.readline()), folder))
