"""Edits that would destroy data, or that AWS would refuse half-way, as pure rules."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from hyperpod.aws import shapes
from hyperpod.aws.cluster import LiveCluster, LiveGroup
from hyperpod.aws.fsx import failure_of
from hyperpod.config.model import Cluster, Group
from hyperpod.errors import Finding

ON_PURPOSE = "put the old value back. To rebuild on purpose, then run `hp down`, edit, and run `hp up --restore`"


def fixed_settings(cluster: Cluster, zone: str) -> dict[str, str]:
    """What cannot change during a deployment, by its key in the cluster file. Stored in Pulumi's state."""
    network = cluster.network
    return {
        "name": cluster.name,
        "region": cluster.region,
        "zone": zone,
        "network": f"{network.subnet} with {network.security_group}" if network.subnet else network.cidr,
        "fsx.id": cluster.fsx.id or "none",
        "fsx.deployment": "none" if cluster.fsx.id else cluster.fsx.deployment,
        "setup": cluster.setup,
        "the controller group's name": cluster.controller.name,
        **({"accounting": "rds"} if cluster.accounting == "rds" else {}),
    }


def check_fixed(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[Finding]:
    for key, value in old.items():
        if key == "accounting" and key not in new:
            yield Finding.error("`accounting: local` would delete the database with the job history", ON_PURPOSE)
        elif new.get(key, value) != value:
            message = f"changing {key} from {value} to {new[key]} would replace the cluster or its file system"
            yield Finding.error(message, ON_PURPOSE)


def check_roles(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[Finding]:
    for name in old.keys() & new.keys():
        if old[name] != new[name]:
            yield Finding.error(f"group {name} cannot change its role from {old[name]} to {new[name]}", _rename(name))


def _rename(group: str) -> str:
    return f"also give the group a new name, such as {group}-2: `up` then replaces its nodes"


@dataclass(frozen=True)
class Existing:
    """What exists under the cluster's name."""

    zone: str | None = None
    cluster: LiveCluster | None = None
    paused: bool = False
    file_system: shapes.fsx.FileSystemTypeDef | None = None
    links: Mapping[str, str] = field(default_factory=dict)  # ours: S3 URL by path from the file system's root

    @property
    def groups(self) -> dict[str, LiveGroup]:
        """Those of a cluster that `up` would update."""
        return {group.name: group for group in self.cluster.groups} if self.cluster and self.cluster.is_alive else {}


def check_changes(cluster: Cluster, live: Existing) -> Iterator[Finding]:
    if live.file_system and not cluster.fsx.id:
        yield from _check_file_system(cluster, live.file_system)
    for index, group in enumerate(cluster.groups if live.groups else ()):
        if group.name in live.groups:
            yield from _check_group(group, live.groups[group.name], f"groups[{index}]")
        elif live.paused and group.role == "worker":
            yield Finding.error(f"group {group.name} cannot be added to a paused cluster", "run `hp resume` first")
        elif not group.count:
            fix = f"add it with `count: 1`, then run `hp scale {group.name} 0`"
            yield Finding.error(f"AWS adds no group without nodes, as {group.name} is", fix, f"groups[{index}].count")


def _check_file_system(cluster: Cluster, live: shapes.fsx.FileSystemTypeDef) -> Iterator[Finding]:
    if live["Lifecycle"] == "FAILED":
        reason = failure_of(live) or "no reason given"
        yield Finding.error(f"file system {live['FileSystemId']} has failed: {reason}", "run `hp down`, then `hp up`")
    elif live["Lifecycle"] != "DELETING" and cluster.fsx.size_gib < live["StorageCapacity"]:
        message = (
            f"FSx cannot shrink from {live['StorageCapacity']} to {cluster.fsx.size_gib} GiB without being replaced"
        )
        yield Finding.error(message, ON_PURPOSE, "fsx.size_gib")


def _check_group(group: Group, live: LiveGroup, where: str) -> Iterator[Finding]:
    fix = ON_PURPOSE if group.role == "controller" else _rename(group.name)
    threads = group.threads_per_core, live.details.get("ThreadsPerCore")
    for key, (wanted, has) in {
        "type": (group.type, live.details.get("InstanceType")),
        "threads_per_core": threads,
    }.items():
        if wanted and has and has != wanted:
            message = f"AWS cannot change the {key} of group {group.name} from {has} to {wanted}"
            yield Finding.error(message, fix, f"{where}.{key}")


def dropped_links(cluster: Cluster, live: Existing, data_bucket: str) -> list[str]:
    """The paths of links that this file removes, or points elsewhere."""
    wanted = {link.path: link.url(data_bucket).rstrip("/") for link in cluster.fsx.links}
    return [path for path, url in live.links.items() if wanted.get(path) != url.rstrip("/")]


def added_links(cluster: Cluster, live: Existing, data_bucket: str) -> dict[str, str]:
    """The URL of each link that is new to a running cluster, by path."""
    running = live.cluster is not None and live.cluster.status == "InService"
    return {link.path: link.url(data_bucket) for link in cluster.fsx.links if running and link.path not in live.links}
