"""Login nodes take no jobs. HyperPod may list one in a partition, and resume it, at any time."""

import socket
from functools import partial

from hyperpod.names import LOGIN_REASON
from hyperpod.portable.slurm import Slurm, SlurmNode, run_slurm

from ..node import Node
from ..systemd import every_minute


def take_no_jobs(node: Node) -> None:
    every_minute("hyperpod-kit-login", "Keep jobs off this login node", "steps.login", wanted=True)


def needs_draining(node: SlurmNode) -> bool:
    """A reason such as Action:Replace is a request to HyperPod, and must stay."""
    return not node.state.startswith("drain") and "Action:" not in node.reason


def drain() -> None:
    name, slurm = socket.gethostname().split(".")[0], Slurm(partial(run_slurm, timeout=30))
    if any(node.name == name and needs_draining(node) for node in slurm.nodes()):
        slurm.set_state([name], "DRAIN", LOGIN_REASON)


if __name__ == "__main__":
    drain()
