"""A cluster's nodes, and the names by which people choose among them."""

import re
from itertools import groupby
from typing import NamedTuple

from hyperpod.errors import HyperPodError

_ADDRESS = re.compile(r"(?:ip-)?(\d{1,3})[-.](\d{1,3})[-.](\d{1,3})[-.](\d{1,3})(?:\.[a-z].*)?")


class NoSuchNode(HyperPodError):
    """A name matches none of the nodes."""


class Node(NamedTuple):
    instance_id: str
    group: str
    role: str  # controller, login or worker; empty while the cluster's layout cannot be read
    hostname: str  # Slurm's name for it, such as ip-10-0-1-5; empty where AWS leaves it out
    status: str
    type: str = ""
    message: str = ""  # AWS's reason for the status
    number: int = 1  # its place in the group

    @property
    def label(self) -> str:
        return f"{self.group}/{self.number}"

    @property
    def running(self) -> bool:
        return self.status == "Running"

    @property
    def address(self) -> str:
        return self.hostname.removeprefix("ip-").replace("-", ".")


def hostname_of(address: str) -> str:
    """Slurm's name for an IP address or a private DNS name; empty for anything else."""
    match = _ADDRESS.fullmatch(address)
    return "-".join(("ip", *match.groups())) if match else ""


def numbered(nodes: list[Node]) -> tuple[Node, ...]:
    """Number each group by address: a replacement normally keeps its address, and so its number."""

    def order(node: Node) -> tuple[object, ...]:
        octets = [int(octet) for octet in re.findall(r"\d+", node.hostname)]
        return node.role != "controller", node.role != "login", node.group, not octets, octets, node.instance_id

    groups = groupby(sorted(nodes, key=order), lambda node: node.group)
    return tuple(node._replace(number=number) for _, group in groups for number, node in enumerate(group, 1))


class Roster(NamedTuple):
    name: str
    arn: str
    status: str
    roles: dict[str, str]  # of every group, also one with no nodes
    nodes: tuple[Node, ...]

    @property
    def cluster_id(self) -> str:
        return self.arn.rpartition("/")[2]

    @property
    def region(self) -> str:
        return self.arn.split(":")[3]

    @property
    def account(self) -> str:
        return self.arn.split(":")[4]

    def one(self, selector: str | None) -> Node:
        """The node to log in to. Without a name it is a login node, else the controller."""
        if selector is None:
            found = [node for role in ("login", "controller") for node in self.nodes if node.role == role]
            if not found:
                raise self._no_such_node("controller")
        else:
            found = self.many(selector)
        return next((node for node in found if node.running), found[0])

    def many(self, selector: str) -> list[Node]:
        """Every node of a group or role, or the one with that `group/2`, Slurm name, address or instance id."""
        hostname = hostname_of(selector)
        if selector in self.roles:
            found = [node for node in self.nodes if node.group == selector]
        elif hostname:
            found = [node for node in self.nodes if node.hostname == hostname]
        else:
            found = [node for node in self.nodes if selector in (node.instance_id, node.label, node.role or None)]
        if not found and selector == "login":  # without login nodes, the controller is where people log in
            found = [node for node in self.nodes if node.role == "controller"]
        if not found:
            raise self._no_such_node(selector)
        return found

    def _no_such_node(self, selector: str) -> NoSuchNode:
        if not self.nodes or self.status == "Creating":
            return NoSuchNode(
                f"cluster {self.name!r} is {self.status} and has no node {selector!r} at present",
                "`hp status` shows its progress",
            )
        if not any(self.roles.values()) and selector in ("controller", "login", "worker"):
            return NoSuchNode(
                f"neither AWS nor a node says which group of {self.name!r} is the {selector}",
                f"name a group: {', '.join(self.roles)}",
            )
        group = selector.partition("/")[0]
        if group in self.roles:
            count = sum(node.group == group for node in self.nodes)
            fix = f"choose from {group}/1 to {group}/{count}" if count else "add some with `hp scale` or `hp resume`"
            return NoSuchNode(f"there is no node {selector!r}: group {group} has {count or 'none'}", fix)
        return NoSuchNode(
            f"cluster {self.name!r} has no node or group {selector!r}",
            f"name a group ({', '.join(self.roles)}), GROUP/2, or a Slurm name or instance id from `hp nodes`",
        )
