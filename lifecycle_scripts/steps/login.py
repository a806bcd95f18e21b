"""Login nodes take no jobs. HyperPod may list one in a partition, and resume it, at any time."""

import socket

from ..host import run
from ..node import Node
from ..systemd import every_minute

REASON = "login node"


def take_no_jobs(node: Node) -> None:
    every_minute("hyperpod-kit-login", "Keep jobs off this login node", "steps.login", wanted=True)


def needs_draining(listing: str) -> bool:
    """A reason such as Action:Replace is a request to HyperPod, and must stay."""
    return bool(listing.strip()) and not listing.startswith("drain") and "Action:" not in listing


def drain() -> None:
    name = socket.gethostname().split(".")[0]
    if needs_draining(run(["sinfo", "--noheader", "--Node", f"--nodes={name}", "--format=%T %E"], timeout=30)):
        run(["scontrol", "update", f"nodename={name}", "state=drain", f"reason={REASON}"], timeout=30)


if __name__ == "__main__":
    drain()
