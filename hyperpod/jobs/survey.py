"""What a cluster offers to jobs, as it told us."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hyperpod.config.instances import InstanceFacts, instance_facts
from hyperpod.portable.slurm import SlurmNode


class Partition(NamedTuple):
    state: str  # up, down, drain or inact
    longest: int | None  # its time limit in seconds


class Survey(NamedTuple):
    nodes: Sequence[SlurmNode]
    partitions: Mapping[str, Partition]
    default_partition: str | None
    instance_types: Mapping[str, str]  # by node
    home: str
    results: str
    shared: str
    secrets_folder: str
    secrets: Sequence[str]
    empty_groups: Mapping[str, str] = {}  # their instance types; from AWS, and only when nodes are short

    def instance_type(self, node: SlurmNode) -> str:
        """A login node's list of instances can be stale, but partitions are often named for their type."""
        named = (partition for partition in node.partitions if partition.startswith("ml."))
        return self.instance_types.get(node.name) or next(named, "")

    def facts(self, node: SlurmNode) -> InstanceFacts | None:
        return instance_facts(self.instance_type(node))
