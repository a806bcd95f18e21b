"""Containers: storage for enroot and Docker, and pyxis loaded exactly once, by the controller's plugstack.conf."""

import glob
import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from hyperpod.errors import HyperPodError
from hyperpod.files import read_file
from hyperpod.portable.slurm import Slurm
from hyperpod.programs import run

from ..host import ensure_file, wait_for
from ..node import Node
from ..systemd import is_active, systemctl, write_units
from .slurm import SLURM_ETC

NVME, VOLUME, ROOT_DISK = Path("/opt/dlami/nvme"), Path("/opt/sagemaker"), Path("/var/lib")
ENROOT_CONF = Path("/etc/enroot/enroot.conf")
DOCKER_CONF = Path("/etc/docker/daemon.json")
CONTAINERD_CONF = Path("/etc/containerd/config.toml")
ENROOT_FOLDERS = ("runtime", "cache", "data", "temp")

# NVMe may come back empty from a reboot, and is mounted late.
STORAGE_UNIT = """\
[Unit]
Description=Make the folders for containers
After=dlami-nvme.service local-fs.target
Before=containerd.service docker.service slurmd.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/usr/bin/install -d -m 1777 {folders}

[Install]
WantedBy=multi-user.target
"""
PLUGIN = "spank_pyxis.so"
PLUGIN_FOLDERS = ("/usr/local/lib/slurm", "/opt/slurm/lib/slurm", "/usr/lib/*/slurm")
PLUGSTACK = SLURM_ETC / "plugstack.conf"


def place_storage(node: Node) -> None:
    found = {"docker": shutil.which("docker"), "enroot": shutil.which("enroot"), "pyxis": find_plugin()}
    node.report.lacks = [name for name, path in found.items() if not path]
    if node.report.lacks:
        node.say(f"this node's image lacks {', '.join(node.report.lacks)}")
    try:
        wait_for("dlami-nvme to mount the instance's disks", _nvme_settled, 180)
    except HyperPodError as error:
        node.warn(str(error))
    disk = next((path for path in (NVME, VOLUME) if os.path.ismount(path)), ROOT_DISK)
    node.report.container_storage = str(disk)
    node.say(f"containers are stored under {disk}")
    folders = " ".join(f"{disk}/enroot/{name}" for name in ENROOT_FOLDERS)
    folders += "" if disk == ROOT_DISK else f" {disk}/tmp"  # scratch space for jobs
    write_units({"hyperpod-kit-storage.service": STORAGE_UNIT.format(folders=folders)})
    systemctl("enable", "hyperpod-kit-storage")  # starting it would wait for a dlami-nvme that is stuck
    run(["install", "-d", "-m", "1777", *folders.split()])
    if found["enroot"]:
        ensure_file(ENROOT_CONF, enroot_conf(read_file(ENROOT_CONF), disk))
    if found["docker"] and disk != ROOT_DISK:
        try:
            _move_docker(disk)
        except (HyperPodError, json.JSONDecodeError) as error:  # Slurm's containers do not need Docker
            node.warn(f"Docker's storage is not on {disk}: {error}")


def _nvme_settled() -> None:
    if not os.path.ismount(NVME):
        state = systemctl("show", "--property=ActiveState,Job", "dlami-nvme")
        if re.search(r"ActiveState=activating|Job=[1-9]", state):
            raise HyperPodError("it is still starting")


def enroot_conf(conf: str, disk: Path) -> str:
    """Jobs cannot set these paths themselves: pyxis drops the variables."""
    ours = {f"ENROOT_{name.upper()}_PATH": f"{disk}/enroot/{name}/user-$(id -u)" for name in ENROOT_FOLDERS}
    ours["ENROOT_TEMP_PATH"] = f"{disk}/enroot/temp"  # the one that enroot does not create
    ours["ENROOT_ROOTFS_WRITABLE"] = "yes"  # as on any cluster set up by AWS's sample
    kept = [line for line in conf.splitlines() if re.split(r"[\s=]", line.strip())[0] not in ours]
    return "\n".join([*kept, *(f"{name} {value}" for name, value in ours.items()), ""])


def containerd_conf(conf: str, disk: Path) -> str:
    """Docker 29 keeps images with containerd. Only the `root` above the first table is the daemon's own."""
    top, *tables = re.split(r"(?m)^(?=[ \t]*\[)", conf, maxsplit=1)
    return "".join([f'root = "{disk}/containerd"\n', re.sub(r"(?m)^[ \t]*root[ \t]*=.*\n?", "", top), *tables])


def _move_docker(disk: Path) -> None:
    root = f"{disk}/docker"
    daemon = json.loads(read_file(DOCKER_CONF).strip() or "{}")
    if daemon.get("data-root") != root:
        if is_active("docker") and run(["docker", "ps", "-q"]).strip():
            raise HyperPodError("moving it would stop the containers that are running")
        ensure_file(CONTAINERD_CONF, containerd_conf(read_file(CONTAINERD_CONF), disk))
        ensure_file(DOCKER_CONF, json.dumps(daemon | {"data-root": root}, indent=2) + "\n")
        for unit in filter(is_active, ("containerd", "docker")):
            systemctl("restart", unit)
    if (actual := run(["docker", "info", "-f", "{{.DockerRootDir}}"], timeout=120).strip()) != root:
        raise HyperPodError(f"it uses {actual}")


def find_plugin() -> str:
    """The one that the image already loads, or else one in the usual places."""
    loaded = [line.split()[1] for line in expanded(PLUGSTACK) if _loads_pyxis(line) and "/" in line.split()[1]]
    places = [*loaded, *(f"{folder}/{PLUGIN}" for folder in PLUGIN_FOLDERS)]
    return next((path for place in places for path in glob.glob(place)), "")


def load_once(node: Node) -> None:
    before = read_file(PLUGSTACK)
    lines = list(expanded(PLUGSTACK))
    ensure_file(PLUGSTACK, with_pyxis(lines, find_plugin()))
    if find_plugin() and (problem := _problem()):
        # Without the plugin, container flags are refused. With a broken one, so is every job.
        ensure_file(PLUGSTACK, with_pyxis(lines, ""))
        node.report.lacks.append("pyxis")
        node.warn(f"pyxis does not load, so container jobs will be refused: {problem}")
    node.slurm_changed |= read_file(PLUGSTACK) != before


def _problem() -> str:
    try:
        return "" if Slurm().has_pyxis() else "srun has no --container-image"
    except HyperPodError as error:
        return " ".join(error.message.split())[-300:]


def expanded(file: Path, depth: int = 0) -> Iterator[str]:
    """The file's lines with no wildcard, which the other nodes cannot follow, and with pyxis's lines brought in."""
    for line in read_file(file).splitlines():
        words = line.partition("#")[0].split()
        matches = sorted(glob.glob(str(file.parent / words[1]))) if len(words) == 2 and words[0] == "include" else []
        if not matches or depth > 8:
            yield line
            continue
        for match in matches:
            inner = list(expanded(Path(match), depth + 1))
            yield from inner if any(map(_loads_pyxis, inner)) else [f"include {match}"]


def with_pyxis(lines: list[str], plugin: str) -> str:
    """`required`, never `optional`: a node that cannot load it must refuse the job, not run it on the host."""
    options = next((line.partition("#")[0].split()[2:] for line in lines if _loads_pyxis(line)), [])
    entry = [" ".join(["required", plugin, *options])] if plugin else []
    return "".join(f"{line}\n" for line in [*(line for line in lines if not _loads_pyxis(line)), *entry])


def _loads_pyxis(line: str) -> bool:
    return any(word.endswith(PLUGIN) for word in line.partition("#")[0].split()[1:2])
