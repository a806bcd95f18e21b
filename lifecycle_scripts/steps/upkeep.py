"""What keeps a node well over months: held packages, rotated logs, a banner, and the idle timer."""

import re
from pathlib import Path

from hyperpod.errors import HyperPodError
from hyperpod.files import read_file
from hyperpod.programs import run

from ..host import ensure_file, wait_for
from ..node import Node
from ..systemd import every_minute

# A new kernel has no Lustre module, and new driver libraries do not match the loaded driver.
FRAGILE = re.compile(
    r"linux-(aws|generic|virtual|image|headers|modules)|lustre-|cuda-drivers|libnvidia-(?!container)|nvidia-(?!container)"
)
# The driver may have been installed without apt, which then knows of nothing to hold.
NO_SECOND_DRIVER = """\
Package: libnvidia-compute-* nvidia-driver-* nvidia-dkms-* nvidia-utils-* cuda-drivers*
Pin: release o=*
Pin-Priority: -1
"""
LOGROTATE = Path("/etc/logrotate.d")
ROTATION = """\
/var/log/slurm/*.log {
    su root root
    size 50M
    rotate 4
    compress
    copytruncate
    missingok
}
"""
ADVICE = {
    "controller": "Do not compute here: if this node runs out of memory, Slurm stops for everyone. Use srun or sbatch.",
    "login": "Edit and submit here, and compute on the workers with srun or sbatch.",
    "worker": "Slurm runs jobs here. Only /fsx outlives this node.",
}


def keep_up(node: Node) -> None:
    listing = run(["dpkg-query", "--show", "--showformat=${db:Status-Abbrev} ${binary:Package}\\n"])
    if packages := to_hold(listing):
        holds = "".join(f"{package} hold\n" for package in packages)
        try:
            wait_for("the package lock", lambda: run(["dpkg", "--set-selections"], stdin=holds))
            node.say(f"held {' '.join(packages)}")
        except HyperPodError as error:
            node.warn(f"the kernel and drivers are not held against upgrades: {error}")
    ensure_file(Path("/etc/apt/preferences.d/hyperpod-kit"), NO_SECOND_DRIVER)
    # logrotate fails on a log that is named twice.
    if not any("/var/log/slurm/" in read_file(file) for file in LOGROTATE.glob("*") if file.is_file()):
        ensure_file(LOGROTATE / "hyperpod-kit", ROTATION)
    ensure_file(
        Path("/etc/motd"), f"\nHyperPod cluster {node.settings.cluster}: {node.role} node.\n{ADVICE[node.role]}\n\n"
    )


def to_hold(listing: str) -> list[str]:
    rows = (line.split() for line in listing.splitlines())
    return [row[1] for row in rows if row[0] == "ii" and FRAGILE.match(row[1])]


def watch_idleness(node: Node) -> None:
    every_minute("hyperpod-kit-idle", "Pause idle workers", "idle", node.settings.idle_minutes is not None)
