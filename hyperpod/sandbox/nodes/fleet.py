"""All the nodes of one sandbox. The HyperPod stand-in says which should exist, and the fleet makes it so."""

import contextlib
import ipaddress
import re
import secrets
import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from filelock import FileLock

from hyperpod.errors import HyperPodError
from hyperpod.sandbox.nodes import agent, ami, lustre, topology
from hyperpod.sandbox.nodes.image import ensure_image
from hyperpod.sandbox.nodes.machine import Hardware, Machine, machines
from hyperpod.sandbox.nodes.network import LOOPBACK, Listener, relay_to_host
from hyperpod.sandbox.nodes.rack import Rack, why_not
from hyperpod.sandbox.nodes.spec import ClusterSpec, Node, Outcome
from hyperpod.sandbox.nodes.topology import Layout

_SCONTROL = "/opt/slurm/bin/scontrol"
_ACTION = re.compile(r"update_node: node (\S+) reason set to: Action:(Replace|Reboot)$", re.MULTILINE)
_PLAIN_HOSTS = "198.18.0.0/16"  # reserved for tests, so no VPC uses it


@dataclass
class _Cluster:
    munge_key: bytes = field(default_factory=lambda: secrets.token_bytes(128))
    nodes: dict[str, Node] = field(default_factory=dict)
    hostnames: set[str] = field(default_factory=set)  # all that it has had
    controller: str = ""  # an instance id
    log_read: int = 0  # how much of slurmctld's log has been searched for requests
    removed: bool = False
    changing: threading.Lock = field(default_factory=threading.Lock)


class Fleet:
    def __init__(self, folder: Path, port: int) -> None:
        self._folder, self._port = folder, port
        self._endpoint = f"http://{LOOPBACK}:{port}"
        self._rack = Rack(folder)
        self._rack_process: subprocess.Popen[bytes] | None = None
        self._clusters: dict[str, _Cluster] = {}
        self._listeners: dict[str, list[Listener]] = {}
        self._file_systems: dict[str, tuple[str, str]] = {}
        self._addresses: set[str] = set()
        self._lock = threading.Lock()

    @cached_property
    def why_not(self) -> str | None:
        return why_not()

    def machine(self, instance_id: str) -> Machine:
        return Machine(self._folder, instance_id)

    def new_address(self, subnet_cidr: str) -> str:
        """An address that no node has had: all clusters share one bridge, even those whose VPCs overlap."""
        subnet = ipaddress.ip_network(subnet_cidr)
        with self._lock:
            for index in range(10, subnet.num_addresses - 1):
                if (address := str(subnet[index])) not in self._addresses:
                    self._addresses.add(address)
                    return address
        raise HyperPodError(f"The subnet {subnet_cidr} has no free addresses")

    def serve_file_system(self, fs_id: str, dns_name: str, mount_name: str) -> None:
        (self._folder / "fsx" / fs_id).mkdir(parents=True, exist_ok=True)
        self._file_systems[dns_name] = fs_id, mount_name

    def drop_file_system(self, fs_id: str) -> None:
        for dns_name, (served, _) in list(self._file_systems.items()):
            if served == fs_id:
                del self._file_systems[dns_name]

    def start(self) -> None:
        """Make the place for nodes. `converge` does so when it first needs it."""
        with self._lock:
            if not self._rack_process:
                image = ensure_image()
                self._rack_process = self._rack.start(image)
                ami.lay_out(self._rack, image)

    def converge(self, spec: ClusterSpec, report: Callable[[Outcome], None] = lambda _: None) -> list[Outcome]:
        """Remove the nodes that are no longer listed, then boot and set up the new ones, controllers first."""
        self.start()
        cluster = self._clusters.setdefault(spec.arn, _Cluster())
        with cluster.changing:
            new = [node for node in spec.nodes if node.instance_id not in cluster.nodes]
            scripts = self._fetch_scripts(spec, new)
            layout = _layout(spec, scripts)
            self._retire(cluster, cluster.nodes.keys() - {node.instance_id for node in spec.nodes})
            self._announce(cluster, spec, layout)
            cluster.controller = spec.members(layout.controller)[0].instance_id
            outcomes = []
            for outcome in self._launch(cluster, spec, layout, new, scripts):
                report(outcome)
                outcomes.append(outcome)
            self._resume(cluster, [node for node in new if node.hostname in cluster.hostnames])
            cluster.hostnames.update(node.hostname for node in new)
            return outcomes

    def reboot(self, instance_id: str) -> None:
        machine = self.machine(instance_id)
        machine.power_off(grace_seconds=20)
        self._rack.run("sh", "-c", ami.FORGET_ON_REBOOT, "sh", machine.root, agent.NVME)
        machine.power_on()
        for cluster in list(self._clusters.values()):
            if node := cluster.nodes.get(instance_id):
                self._resume(cluster, [node])

    def requested_actions(self, arn: str) -> dict[str, str]:
        """The replacements and reboots asked for through `scontrol update` since the last call."""
        cluster = self._clusters.get(arn)
        if not cluster or not cluster.controller:
            return {}
        log = self._rack.nodes / cluster.controller / "upper/var/log/slurm/slurmctld.log"
        with contextlib.suppress(FileNotFoundError), log.open("rb") as lines:
            lines.seek(cluster.log_read if cluster.log_read <= log.stat().st_size else 0)
            asked = dict(_ACTION.findall(lines.read().decode(errors="replace")))
            cluster.log_read = lines.tell()
            return {n.instance_id: asked[n.hostname] for n in list(cluster.nodes.values()) if n.hostname in asked}
        return {}

    def remove(self, arn: str) -> None:
        if cluster := self._clusters.pop(arn, None):
            cluster.removed = True
            while not cluster.changing.acquire(timeout=0.1):
                for instance_id in list(cluster.nodes):  # which ends the scripts that `converge` waits for
                    self.machine(instance_id).kill()
            self._dismantle(cluster, list(cluster.nodes))
            cluster.changing.release()

    def close(self) -> None:
        with self._lock:
            if self._rack_process:
                self._rack_process.communicate()
                self._rack.clear_away()
            while self._listeners:
                for listener in self._listeners.popitem()[1]:
                    listener.close()
            self._clusters.clear()
            self._rack_process = None

    def _fetch_scripts(self, spec: ClusterSpec, new: list[Node]) -> dict[str, dict[str, bytes]]:
        """By group. The first group's are read at every change, since the layout may be among them."""
        scripts, fetched = {}, {}
        for node in (*spec.nodes[:1], *new):
            group = spec.group(node.group)
            if source := group.get("LifeCycleConfig", {}).get("SourceS3Uri"):
                if (key := (source, group["ExecutionRole"])) not in fetched:
                    fetched[key] = agent.fetch_scripts(source, node.credentials, spec.region, self._endpoint)
                scripts[node.group] = fetched[key]
        return scripts

    def _retire(self, cluster: _Cluster, instance_ids: set[str]) -> None:
        names = ",".join(cluster.nodes[instance_id].hostname for instance_id in instance_ids)
        self._dismantle(cluster, instance_ids)
        if names:
            self._scontrol(cluster, "update", f"nodename={names}", "state=down", "reason=terminated by HyperPod")

    def _dismantle(self, cluster: _Cluster, instance_ids: Iterable[str]) -> None:
        def dismantle(instance_id: str) -> None:
            for listener in self._listeners.pop(instance_id, ()):
                listener.close()
            self.machine(instance_id).dismantle()
            del cluster.nodes[instance_id]

        with ThreadPoolExecutor() as pool:
            list(pool.map(dismantle, instance_ids))

    def _announce(self, cluster: _Cluster, spec: ClusterSpec, layout: Layout) -> None:
        """Tell the controller of the new membership. Workers' copies go stale, as they can on AWS."""
        for node in spec.nodes:
            if node.hostname not in cluster.hostnames:
                ami.add_host_name(self._rack, node.address, node.hostname)
        if cluster.controller in cluster.nodes and (controller := self.machine(cluster.controller)).running:
            controller.write(agent.cluster_files(spec, layout, layout.controller))
            self._scontrol(cluster, "reconfigure")

    def _launch(
        self,
        cluster: _Cluster,
        spec: ClusterSpec,
        layout: Layout,
        new: list[Node],
        scripts: dict[str, dict[str, bytes]],
    ) -> Iterator[Outcome]:
        def set_up(node: Node) -> Outcome:
            machine = booting[node].result()
            return agent.set_up(machine, node, spec, layout, scripts.get(node.group, {}))

        controllers = [node for node in new if node.group == layout.controller]
        others = [node for node in new if node not in controllers]
        with ThreadPoolExecutor(2 * len(new) + 1) as pool:
            booting: dict[Node, Future[Machine]] = {}
            for node in (*controllers, *others):
                booting[node] = pool.submit(self._boot, cluster, spec, layout, node)
            for wave in (controllers, others):
                succeeded = True
                for finished in as_completed([pool.submit(set_up, node) for node in wave]):
                    succeeded &= finished.result().succeeded
                    yield finished.result()
                if not succeeded or cluster.removed:
                    return

    def _boot(self, cluster: _Cluster, spec: ClusterSpec, layout: Layout, node: Node) -> Machine:
        machine = self.machine(node.instance_id)
        machine.assemble(agent.hardware(spec, node, self._endpoint))
        cluster.nodes[node.instance_id] = node
        self._listeners[node.instance_id] = [
            relay_to_host(machine.network_namespace, self._port),
            lustre.serve_mounts(machine, self._file_systems),
        ]
        agent.prepare_disk(machine, spec, layout, cluster.munge_key)
        machine.power_on()
        return machine

    def _resume(self, cluster: _Cluster, nodes: list[Node]) -> None:
        for node in nodes:
            self._scontrol(cluster, "update", f"nodename={node.hostname}", "state=resume")

    def _scontrol(self, cluster: _Cluster, *arguments: str) -> None:
        """Slurm may be down, or may never have known the node; HyperPod's change goes ahead all the same."""
        if cluster.controller in cluster.nodes and (controller := self.machine(cluster.controller)).running:
            script = f'systemctl is-active --quiet slurmctld && {_SCONTROL} "$@"'
            controller.run(["sh", "-c", script, "sh", *arguments], check=False)


def _layout(spec: ClusterSpec, scripts: dict[str, dict[str, bytes]]) -> Layout:
    files = [found[topology.PARAMETERS_FILE] for found in scripts.values() if topology.PARAMETERS_FILE in found]
    if not any("SlurmConfig" in group for group in spec.groups):
        if not files:
            raise HyperPodError(f"No {topology.PARAMETERS_FILE} was found under SourceS3Uri, and no SlurmConfig given")
        layout = topology.layout_from_file(files[0], spec.groups)
    elif files:
        raise HyperPodError(f"A cluster cannot include both SlurmConfig and {topology.PARAMETERS_FILE}")
    else:
        layout = topology.layout_from_request(spec.groups)
    if not spec.members(layout.controller):
        raise HyperPodError(f"The controller group {layout.controller} has no instance")
    return layout


@contextlib.contextmanager
def plain_host(folder: Path, name: str) -> Iterator[Machine]:
    """A booted machine outside any cluster, such as a directory server, that every node finds by `name`."""
    machine = Machine(folder, f"host-{secrets.token_hex(4)}")
    with FileLock(machine.rack.nodes / ".lock"):
        taken = {other.address for other in machines(folder)}
        address = next(str(free) for free in ipaddress.ip_network(_PLAIN_HOSTS).hosts() if str(free) not in taken)
        machine.assemble(Hardware(address, name.split(".")[0]))
    try:
        ami.add_host_name(machine.rack, address, name)
        ami.personalise(machine, secrets.token_bytes(128))
        machine.power_on()
        yield machine
    finally:
        ami.drop_host_name(machine.rack, address)
        machine.dismantle()
