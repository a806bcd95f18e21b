"""FSx for Lustre at /fsx."""

import os
import socket
import tempfile
from pathlib import Path

from hyperpod.errors import HyperPodError
from hyperpod.files import read_file
from hyperpod.programs import run

from ..host import ensure_file, wait_for
from ..node import Node
from ..settings import MOUNT

FSTAB = Path("/etc/fstab")
OPTIONS = "noatime,flock,_netdev,nofail,x-systemd.automount,x-systemd.requires=network-online.target"


def mount_fsx(node: Node) -> None:
    source = node.settings.fsx_source
    if not (node.settings.managed and os.path.ismount(MOUNT)):
        ensure_file(FSTAB, with_entry(read_file(FSTAB), source))
    # Names may not resolve at first: HyperPod's agent restarts systemd-resolved about now.
    wait_for(f"{source} to mount", _mount)
    wait_for(f"{MOUNT} to accept a write", _write)


def with_entry(fstab: str, source: str) -> str:
    lines = fstab.splitlines()
    if any(line.split()[1:2] == [str(MOUNT)] and not line.lstrip().startswith("#") for line in lines):
        return fstab
    return "\n".join([*lines, f"{source} {MOUNT} lustre {OPTIONS} 0 0", ""])


def _mount() -> None:
    if not os.path.ismount(MOUNT):
        MOUNT.mkdir(exist_ok=True)
        run(["modprobe", "lustre"])
        run(["mount", MOUNT], timeout=120)
    if not os.path.ismount(MOUNT):  # with `nofail`, mount may keep a failure to itself
        raise HyperPodError(f"`mount {MOUNT}` mounted nothing")


def _write() -> None:
    """The mount returns before the storage servers are connected."""
    with tempfile.NamedTemporaryFile(dir=MOUNT, prefix=f".probe-{socket.gethostname()}-", buffering=0) as probe:
        probe.write(b"probe")
        os.fsync(probe.fileno())
