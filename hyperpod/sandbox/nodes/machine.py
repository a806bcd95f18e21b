"""One node as a computer: its disk, its cable, its power, and running a command on it."""

import contextlib
import io
import json
import shutil
import socket
import subprocess
import tarfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path

from hyperpod.errors import HyperPodError
from hyperpod.files import write_file
from hyperpod.sandbox.nodes import network
from hyperpod.sandbox.nodes.rack import BRIDGE, IMAGE, NODES, RUNC_STATE, Rack
from hyperpod.sandbox.nodes.rack import why_not as why_not

_BOOT_SECONDS = 120
_ASSEMBLE = f"""
name=$1 address=$2 cable=$3
cd {NODES}/$name
mount -t overlay overlay -o lowerdir={NODES}/.ami:{IMAGE},upperdir=$PWD/upper,workdir=$PWD/work,volatile root
mount --make-shared root  # so that a file system bound here later shows up inside
ip netns add $name
ip link add $cable up master {BRIDGE} type veth peer eth0 address $4 netns $name
ip -netns $name -batch - <<END
link set lo up
link set eth0 up
address add $address/32 dev eth0
route add default dev eth0
route add unreachable 169.254.0.0/16
END
"""
_DISMANTLE = f"ip link delete $2; ip netns delete $1; umount --lazy {NODES}/$1/root"


@dataclass(frozen=True)
class Hardware:
    address: str
    hostname: str
    cluster: str = ""
    group: str = ""
    gpus: int = 0
    volumes: list[str] = field(default_factory=list)  # mount points that are disks of their own
    environment: dict[str, str] = field(default_factory=dict)


class Machine:
    """A handle that works from any process, since all that it knows is in the sandbox's folder."""

    def __init__(self, folder: Path, instance_id: str) -> None:
        self.instance_id = instance_id
        self.rack = Rack(folder)
        self.home = self.rack.nodes / instance_id
        self.root = f"{NODES}/{instance_id}/root"

    @cached_property
    def hardware(self) -> Hardware:
        return Hardware(**json.loads((self.home / "hardware.json").read_text()))

    @property
    def address(self) -> str:
        return self.hardware.address

    @property
    def hostname(self) -> str:
        return self.hardware.hostname

    @property
    def running(self) -> bool:
        with contextlib.suppress(FileNotFoundError, HyperPodError):
            return self.rack.path(f"{RUNC_STATE}/{(self.home / 'container').read_text()}").is_dir()
        return False

    @property
    def network_namespace(self) -> Path:
        return self.rack.path(f"/run/netns/{self.instance_id}")

    def path(self, path: str) -> Path:
        """A file on the root disk or a mounted FSx. Absolute links on the way would lead back to the host."""
        return self.rack.path(self.root + path)

    def argv(self, command: Sequence[str], user: str = "root") -> list[str]:
        """The host's command line that runs `command` here. runc does it as `podman exec` would, in less time."""
        if not self.running:
            raise HyperPodError(f"node {self.instance_id} is not running")
        become = [] if user == "root" else ["runuser", "--user", user, "--"]
        container = (self.home / "container").read_text()
        return self.rack.argv("runc", "--root", RUNC_STATE, "exec", container, *become, *command)

    def run(
        self, command: Sequence[str], user: str = "root", input: str = "", check: bool = True
    ) -> "subprocess.CompletedProcess[str]":
        argv = self.argv(command, user)
        done = subprocess.run(argv, input=input, capture_output=True, text=True, errors="replace")
        if check and done.returncode:
            raise HyperPodError(f"{list(command)} failed on {self.hostname}: {done.stdout}{done.stderr}")
        return done

    def write(self, files: Mapping[str, bytes]) -> None:
        """Put files on the running node, following its own links and mounts."""
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for path, content in files.items():
                member = tarfile.TarInfo(path.lstrip("/"))
                member.size, member.mtime = len(content), time.time()
                tar.addfile(member, io.BytesIO(content))
        done = subprocess.run(self.argv(["tar", "-xmC", "/"]), input=archive.getvalue(), capture_output=True)
        if done.returncode:
            raise HyperPodError(f"files could not be written on {self.hostname}: {done.stderr.decode()}")

    def connect(self, port: int) -> socket.socket:
        connection = network.socket_in(self.network_namespace)
        try:
            connection.connect((network.LOOPBACK, port))
        except OSError:
            connection.close()
            raise
        return connection

    def reaching(self, port: int) -> "contextlib.closing[network.Listener]":
        """While open, the host's 127.0.0.1:port answers at the same address on this node."""
        return contextlib.closing(network.relay_to_host(self.network_namespace, port))

    def assemble(self, hardware: Hardware) -> None:
        for part in ("upper", "work", "root", *(f"volumes{volume}" for volume in hardware.volumes)):
            (self.home / part).mkdir(parents=True)
        write_file(self.home / "hardware.json", json.dumps(asdict(hardware)))
        # A replacement keeps the address; with the same MAC its neighbours reach it at once.
        mac = "02:00:" + socket.inet_aton(hardware.address).hex(":")
        self.rack.run("sh", "-ec", _ASSEMBLE, "sh", self.instance_id, hardware.address, self._cable, mac)

    def power_on(self) -> None:
        container = self.rack.podman("run", *self._podman_options(), "--rootfs", self.root, "/sbin/init").strip()
        write_file(self.home / "container", container)
        deadline = time.monotonic() + _BOOT_SECONDS
        while not self.path("/var/lib/ami/booted").exists():
            if time.monotonic() > deadline or not self.running:
                raise HyperPodError(f"node {self.instance_id} did not finish booting")
            time.sleep(0.02)
        self.path("/var/lib/ami/booted").unlink()

    def power_off(self, grace_seconds: int) -> None:
        self.rack.podman("rm", "--force", "--ignore", f"--time={grace_seconds}", self.instance_id)

    def kill(self) -> None:
        """Cut the power, as a hardware fault would."""
        self.power_off(0)

    def dismantle(self) -> None:
        self.kill()
        self.rack.run("sh", "-ec", _DISMANTLE, "sh", self.instance_id, self._cable)
        shutil.rmtree(self.home)

    @property
    def _cable(self) -> str:
        return "to" + socket.inet_aton(self.address).hex()

    def _podman_options(self) -> list[str]:
        hardware = self.hardware
        return [
            *("--detach", "--systemd=always", "--log-driver=none", "--no-hosts", "--dns=none", "--pids-limit=-1"),
            *("--ulimit=nofile=20000:20000", "--ulimit=nproc=16384:16384"),
            f"--name={self.instance_id}",
            f"--hostname={hardware.hostname}",
            f"--cgroup-parent=/{self.rack.cgroup}",
            f"--network=ns:/run/netns/{self.instance_id}",
            f"--volume={NODES}/.hosts:/etc/hosts",
            # One such volume makes podman pass later mounts on the root disk through, too.
            f"--volume={self.root}/var/lib/ami:/var/lib/ami:rslave",
            *(f"--volume={NODES}/{self.instance_id}/volumes{volume}:{volume}" for volume in hardware.volumes),
            *(f"--device=/dev/null:/dev/nvidia{index}" for index in range(hardware.gpus)),
            *(f"--env={name}={value}" for name, value in hardware.environment.items()),
        ]


def machines(folder: Path, cluster: str | None = None, group: str | None = None) -> list[Machine]:
    """A sandbox's machines in the order of their addresses, running or not."""
    chosen = []
    for machine in (Machine(folder, home.name) for home in Rack(folder).nodes.glob("[!.]*")):
        with contextlib.suppress(FileNotFoundError):  # it is being assembled or dismantled
            hardware = machine.hardware
            if cluster in (None, hardware.cluster) and group in (None, hardware.group):
                chosen.append(machine)
    return sorted(chosen, key=lambda machine: socket.inet_aton(machine.address))
