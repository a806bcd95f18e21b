"""Which folders of a cluster's file system are linked to S3: what AWS says now, or else what the cluster file says."""

from collections.abc import Iterator
from typing import NamedTuple

from hyperpod.aws import shapes
from hyperpod.aws.cluster import CHANGING, LiveCluster, find_cluster, read_parameters
from hyperpod.aws.fsx import LiveLink, links_of, list_file_systems
from hyperpod.aws.session import Aws, tag_values
from hyperpod.names import CLUSTER_TAG, MOUNT, data_bucket
from hyperpod.target import Target


class Storage(NamedTuple):
    links: list[LiveLink]
    file_system: str | None  # None before the first `up` and after teardown
    capacity: int | None  # in bytes
    running: bool  # there are nodes to ask


def live_links(target: Target) -> list[LiveLink]:
    return find_storage(target).links


def own_bucket(target: Target) -> str:
    return data_bucket(target.aws.account, target.region, target.name)


def find_storage(target: Target) -> Storage:
    cluster = find_cluster(target.aws, target.name)
    running = cluster is not None and cluster.status in ("InService", *CHANGING)
    file_system, mount = _find_file_system(target, cluster)
    if file_system:
        gib = file_system.get("StorageCapacity")
        links = links_of(target.aws, file_system, mount)
        return Storage(links, file_system["FileSystemId"], gib * 2**30 if gib else None, running)
    if cluster or not target.config:
        return Storage([], None, None, running)
    fsx, bucket = target.config.fsx, own_bucket(target)
    planned = [LiveLink((MOUNT + link.path).rstrip("/"), link.url(bucket), link.export) for link in fsx.links]
    return Storage(sorted(planned), None, None if fsx.id else fsx.size_gib * 2**30, False)


def _find_file_system(target: Target, cluster: LiveCluster | None) -> tuple[shapes.fsx.FileSystemTypeDef | None, str]:
    by_id = {each["FileSystemId"]: each for each in list_file_systems(target.aws) if each["FileSystemType"] == "LUSTRE"}
    for dns_name, mount in _mounts(target.aws, cluster) if cluster else ():
        if found := by_id.get(dns_name.partition(".")[0]):
            return found, mount
    if target.config and target.config.fsx.id:
        return by_id.get(target.config.fsx.id), MOUNT
    ours = (each for each in by_id.values() if tag_values(each.get("Tags", ())).get(CLUSTER_TAG) == target.name)
    return next(ours, None), MOUNT


def _mounts(aws: Aws, cluster: LiveCluster) -> Iterator[tuple[str, str]]:
    """A cluster names its file system either in its groups or in the file beside its lifecycle scripts."""
    for config in (config for group in cluster.groups for config in group.details.get("InstanceStorageConfigs", ())):
        if lustre := config.get("FsxLustreConfig"):
            yield lustre["DnsName"], lustre.get("MountPath", MOUNT).rstrip("/")
    for parameters in read_parameters(aws, cluster):
        yield parameters.get("fsx_dns_name") or "", MOUNT
