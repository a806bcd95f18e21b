"""The private network, mount and process namespaces in which one sandbox's podman runs.

Their first process waits for its stdin to close. So however the sandbox's server ends, the kernel then takes
every node, mount and network device away, and the host's own were never touched.
"""

import contextlib
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from hyperpod.errors import HyperPodError
from hyperpod.waiting import polls

NODES = "/run/nodes"  # FOLDER/nodes as the rack sees it: short, and free of the commas and colons that options forbid
FILE_SYSTEMS = "/run/fsx"
IMAGE = "/run/image"
BRIDGE = "vpc"
RUNC_STATE = "/run/runc"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_PROGRAMS = ("podman", "runc", "mmdebstrap", "ip", "nsenter", "unshare")

_FIRST_PROCESS = f"""
set -e
exec 3<"$1/nodes" 4<"$1/fsx" 5<"$2"  # opened first, since they may lie under /run
mount -t tmpfs tmpfs /run
mkdir {NODES} {FILE_SYSTEMS} {IMAGE}
mount --no-canonicalize --bind /proc/self/fd/3 {NODES}
mount --no-canonicalize --bind /proc/self/fd/4 {FILE_SYSTEMS}
mount --no-canonicalize --bind /proc/self/fd/5 {IMAGE}
ip link add {BRIDGE} up type bridge
echo ready
set +e
read -r
kill -KILL -1
for _ in {{1..50}}; do
    find /sys/fs/cgroup/{{,*/}}"$3" -depth -type d -delete 2>&1 | grep -q busy || break
    sleep 0.1
done
"""
_PODMAN_SETTINGS = f"""
[containers]
default_ulimits = []
[network]
network_backend = "netavark"
network_config_dir = "/run/podman/networks"
[engine]
runtime = "runc"  # crun refuses hosts with hybrid cgroups
cgroup_manager = "cgroupfs"
events_logger = "none"
lock_type = "file"
tmp_dir = "/run/podman"
static_dir = "{NODES}/.podman/libpod"
"""


def why_not() -> str | None:
    """Why nodes cannot boot on this machine, or None if they can."""
    if sys.platform != "linux":
        return "nodes are Linux containers, and this machine does not run Linux"
    if os.geteuid():
        return "nodes need root, for rootful podman; run the command with sudo"
    if missing := [program for program in _PROGRAMS if not shutil.which(program, path=PATH)]:
        return f"nodes need {', '.join(missing)}; install the packages podman, runc, mmdebstrap and iproute2"
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        return "this machine does not let root make namespaces (is it a container itself?)"
    return None


def start_time(pid: int) -> str | None:
    """Tells a live process from a later one with the same id. None once it has ended."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if state == "Z" else fields[18]


class Rack:
    """A handle that any process may make; `start` is for the one that owns the nodes."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.nodes = self.folder / "nodes"
        self.cgroup = "hyperpod-" + hashlib.sha256(os.fsencode(self.folder.resolve())).hexdigest()[:12]
        self._record = self.nodes / ".rack"

    @property
    def pid(self) -> int | None:
        with contextlib.suppress(FileNotFoundError):
            pid, started = self._record.read_text().split()
            if start_time(int(pid)) == started:
                return int(pid)
        return None

    def start(self, image: Path) -> "subprocess.Popen[bytes]":
        """Closing the returned process's stdin ends everything in the rack."""
        self.clear_away()
        self.nodes.mkdir(mode=0o700, parents=True)
        (self.folder / "fsx").mkdir(exist_ok=True)
        (self.nodes / ".containers.conf").write_text(_PODMAN_SETTINGS)
        namespaces = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        process = subprocess.Popen(
            [*namespaces, "bash", "-c", _FIRST_PROCESS, "rack", self.folder, image, self.cgroup],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={"PATH": PATH},
            start_new_session=True,
        )
        assert process.stdout
        if (answer := process.stdout.readline()) != b"ready\n":
            process.communicate()
            raise HyperPodError(f"the nodes' namespaces could not be made: {answer.decode().strip()}")
        self._record.write_text(f"{process.pid} {start_time(process.pid)}")
        return process

    def clear_away(self) -> None:
        """Remove what a killed rack leaves behind: empty cgroups and the nodes' disks."""
        for _ in polls(60, "the sandbox's nodes to stop"):  # which they do by themselves, once their owner is gone
            if self.pid is None:
                break
        groups = Path("/sys/fs/cgroup")
        for top in (groups / self.cgroup, *groups.glob(f"*/{self.cgroup}")):
            for group, _, _ in os.walk(top, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(group)
        shutil.rmtree(self.nodes, ignore_errors=True)

    def path(self, path: str) -> Path:
        return Path(f"/proc/{self._live_pid()}/root{path}")

    def argv(self, *command: str) -> list[str]:
        spaces = f"/proc/{self._live_pid()}/ns"
        enter = [f"--mount={spaces}/mnt", f"--net={spaces}/net", f"--pid={spaces}/pid_for_children"]
        return ["env", "-i", f"PATH={PATH}", "nsenter", *enter, *command]

    def run(self, *command: str) -> str:
        done = subprocess.run(self.argv(*command), stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode:
            raise HyperPodError(f"the sandbox could not prepare a node: {done.stderr.strip() or command}")
        return done.stdout

    def podman(self, *arguments: str) -> str:
        storage = ["--root", f"{NODES}/.podman", "--runroot", "/run/containers", "--storage-driver", "vfs"]
        return self.run("env", f"CONTAINERS_CONF={NODES}/.containers.conf", "podman", *storage, *arguments)

    def _live_pid(self) -> int:
        if (pid := self.pid) is None:
            raise HyperPodError(f"the sandbox in {self.folder} has no nodes", fix="create a cluster in it first")
        return pid
