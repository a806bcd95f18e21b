"""What the HyperPod service tells the fleet, and what it hears back."""

from dataclasses import dataclass
from typing import Any, NamedTuple


class Credentials(NamedTuple):
    access_key: str
    secret_key: str
    token: str


@dataclass(frozen=True)
class Node:
    instance_id: str
    group: str
    address: str
    credentials: Credentials  # of the group's execution role

    @property
    def hostname(self) -> str:
        return "ip-" + self.address.replace(".", "-")


@dataclass(frozen=True)
class ClusterSpec:
    arn: str
    name: str
    groups: list[dict[str, Any]]  # as in a CreateCluster request
    nodes: list[Node]  # those that are to boot

    @property
    def region(self) -> str:
        return self.arn.split(":")[3]

    def group(self, name: str) -> dict[str, Any]:
        return next(group for group in self.groups if group["InstanceGroupName"] == name)

    def members(self, group: str) -> list[Node]:
        return [node for node in self.nodes if node.group == group]


class Outcome(NamedTuple):
    """How a new node's set-up ended. The log is what HyperPod would send to CloudWatch."""

    node: Node
    succeeded: bool
    log: str
