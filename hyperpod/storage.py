"""Which folders of a cluster's file system are linked to S3: what AWS says now, or else what the cluster file says."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from hyperpod.aws.cluster import CHANGING, Description, find_cluster, read_parameters, script_folders
from hyperpod.aws.session import Aws, error_code, is_denied
from hyperpod.names import CLUSTER_TAG, MOUNT, data_bucket
from hyperpod.target import Target


class LiveLink(NamedTuple):
    path: str  # as a node sees it, with no trailing slash: /fsx/dataset
    url: str  # s3://bucket/prefix/
    export: bool  # new and changed files are reaching S3 by themselves
    imports: bool = True  # and objects are reaching the file system
    problem: str = ""  # FSx's own words, when the link is not working
    deletes: bool = True  # a deleted object disappears from the file system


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
    running = cluster is not None and cluster["ClusterStatus"] in ("InService", *CHANGING)
    file_system, mount = _find_file_system(target, cluster)
    if file_system:
        gib = file_system.get("StorageCapacity")
        links = sorted(_links_of(target.aws, file_system, mount))
        return Storage(links, file_system["FileSystemId"], gib * 2**30 if gib else None, running)
    if cluster or not target.config:
        return Storage([], None, None, running)
    fsx, bucket = target.config.fsx, own_bucket(target)
    planned = [LiveLink((MOUNT + link.path).rstrip("/"), link.url(bucket), link.export) for link in fsx.links]
    return Storage(sorted(planned), None, None if fsx.id else fsx.size_gib * 2**30, False)


def _find_file_system(target: Target, cluster: Description | None) -> tuple[dict[str, Any] | None, str]:
    systems = [
        system
        for system in target.aws.items("fsx", "describe_file_systems", "FileSystems")
        if system["FileSystemType"] == "LUSTRE"
    ]
    by_id = {system["FileSystemId"]: system for system in systems}
    for dns_name, mount in _mounts(target.aws, cluster) if cluster else ():
        if found := by_id.get(dns_name.partition(".")[0]):
            return found, mount
    if target.config and target.config.fsx.id:
        return by_id.get(target.config.fsx.id), MOUNT
    tag = {"Key": CLUSTER_TAG, "Value": target.name}
    return next((system for system in systems if tag in system.get("Tags", ())), None), MOUNT


def _mounts(aws: Aws, cluster: Description) -> Iterator[tuple[str, str]]:
    """A cluster names its file system either in its groups or in the file beside its lifecycle scripts."""
    groups = cluster["InstanceGroups"]
    for config in (config for group in groups for config in group.get("InstanceStorageConfigs", ())):
        if lustre := config.get("FsxLustreConfig"):
            yield lustre["DnsName"], lustre.get("MountPath", MOUNT).rstrip("/")
    for folder in sorted(script_folders(cluster)):
        try:
            parameters = json.loads(read_parameters(aws, folder))
        except Exception as error:
            if isinstance(error, ValueError) or is_denied(error) or error_code(error) in ("NoSuchKey", "NoSuchBucket"):
                continue
            raise
        yield parameters.get("fsx_dns_name") or "", MOUNT


def _links_of(aws: Aws, file_system: dict[str, Any], mount: str) -> Iterator[LiveLink]:
    if older := file_system["LustreConfiguration"].get("DataRepositoryConfiguration"):
        # From before associations: the whole file system, and nothing is exported by itself.
        policy, url = older.get("AutoImportPolicy", "NONE"), older["ImportPath"].rstrip("/") + "/"
        yield LiveLink(mount, url, False, "CHANGED" in policy, deletes="DELETED" in policy)
        return
    for association in list_associations(aws, file_system["FileSystemId"]):
        yield read_association(association, mount)


def list_associations(aws: Aws, file_system: str) -> list[dict[str, Any]]:
    filters = [{"Name": "file-system-id", "Values": [file_system]}]
    return list(aws.items("fsx", "describe_data_repository_associations", "Associations", Filters=filters))


def read_association(association: dict[str, Any], mount: str = MOUNT) -> LiveLink:
    state = association["Lifecycle"]
    working = state in ("AVAILABLE", "UPDATING")
    reason = association.get("FailureDetails", {}).get("Message")

    def carries(policy: str) -> bool:
        return working and {"NEW", "CHANGED"} <= set(association.get("S3", {}).get(policy, {}).get("Events", ()))

    return LiveLink(
        (mount + association["FileSystemPath"]).rstrip("/"),
        association["DataRepositoryPath"].rstrip("/") + "/",
        carries("AutoExportPolicy"),
        carries("AutoImportPolicy"),
        "" if working else ": ".join(filter(None, (state, reason))),
        "DELETED" in association.get("S3", {}).get("AutoImportPolicy", {}).get("Events", ()),
    )
