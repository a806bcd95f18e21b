"""Local ports that lead to ports on a node."""

import re
import shlex
import socket
from collections.abc import Sequence
from typing import NamedTuple

from hyperpod.access.connection import Connection
from hyperpod.errors import HyperPodError, UsageError

LOOPBACK = "127.0.0.1"


class Ports(NamedTuple):
    local: int
    remote: int


def parse_ports(text: str) -> Ports:
    match = re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", text)
    ports = Ports(int(match[1] or match[2]), int(match[2])) if match else None
    if not ports or max(ports) > 65535 or not ports.remote:
        raise UsageError(f"{text!r} is not a port", "write PORT or LOCAL:PORT, such as 8888 or 9000:8888")
    return ports


def check_free(ports: Ports) -> Ports:
    """Refuse a local port that is taken, and choose one in place of 0."""
    try:
        with socket.create_server((LOOPBACK, ports.local)) as probe:
            return ports._replace(local=probe.getsockname()[1])
    except OSError as error:
        raise HyperPodError(
            f"cannot open local port {ports.local}: {str(error.strerror).partition(' (')[0]}",
            f"write LOCAL:{ports.remote} with another port, or 0:{ports.remote} for any",
        ) from None


def forward_command(connection: Connection, forwards: Sequence[Ports]) -> list[str]:
    """An ssh that prints each address once it is open.

    It has a session of its own: the ports close with the process, and a busy page slows no other command.
    """
    announcement = shlex.join(["printf", r"http://%%s\n", *(f"{LOOPBACK}:{ports.local}" for ports in forwards)])
    options = connection.ssh_options(
        ControlPath="none",
        ExitOnForwardFailure="yes",
        LogLevel="INFO",  # says when nothing listens on the node
        PermitLocalCommand="yes",
        LocalCommand=announcement,
    )
    tunnels = [f"-L{LOOPBACK}:{ports.local}:localhost:{ports.remote}" for ports in forwards]
    return ["ssh", *options, *tunnels, "-N", connection.node.instance_id]
