"""FSx for Lustre: file systems and their links to S3."""

from typing import NamedTuple

from hyperpod.aws import shapes
from hyperpod.aws.session import Aws, if_exists, pages
from hyperpod.errors import HyperPodError
from hyperpod.names import MOUNT


def find_mount(aws: Aws, file_system: str) -> tuple[str, str]:
    """Its DNS name and its mount name."""
    found = find_file_system(aws, file_system)
    if not found or "LustreConfiguration" not in found:
        raise HyperPodError(f"{file_system} is not a Lustre file system", "give the id of an FSx for Lustre")
    return found["DNSName"], found["LustreConfiguration"]["MountName"]


class LiveLink(NamedTuple):
    path: str  # as a node sees it, with no trailing slash: /fsx/dataset
    url: str  # s3://bucket/prefix/
    export: bool  # new and changed files are reaching S3 by themselves
    imports: bool = True  # and objects are reaching the file system
    problem: str = ""  # FSx's own words, when the link is not working
    deletes: bool = True  # a deleted object disappears from the file system


def read_association(association: shapes.fsx.DataRepositoryAssociationTypeDef, mount: str = MOUNT) -> LiveLink:
    state = association["Lifecycle"]
    working = state in ("AVAILABLE", "UPDATING")
    reason = failure_of(association)
    policies = association.get("S3", {})
    exported = policies.get("AutoExportPolicy", {}).get("Events", ())
    imported = policies.get("AutoImportPolicy", {}).get("Events", ())
    return LiveLink(
        (mount + association["FileSystemPath"]).rstrip("/"),
        association["DataRepositoryPath"].rstrip("/") + "/",
        working and {"NEW", "CHANGED"} <= set(exported),
        working and {"NEW", "CHANGED"} <= set(imported),
        "" if working else ": ".join(filter(None, (state, reason))),
        "DELETED" in imported,
    )


def failure_of(described: shapes.fsx.FileSystemTypeDef | shapes.fsx.DataRepositoryAssociationTypeDef) -> str:
    return described["FailureDetails"].get("Message", "") if "FailureDetails" in described else ""


def list_file_systems(aws: Aws) -> list[shapes.fsx.FileSystemTypeDef]:
    return [system for page in pages(aws.client("fsx").describe_file_systems) for system in page.get("FileSystems", ())]


def find_file_system(aws: Aws, id: str) -> shapes.fsx.FileSystemTypeDef | None:
    reply = if_exists(aws.client("fsx").describe_file_systems, FileSystemIds=[id])
    return reply["FileSystems"][0] if reply else None


def list_associations(aws: Aws, id: str | None = None) -> list[shapes.fsx.DataRepositoryAssociationTypeDef]:
    describe = aws.client("fsx").describe_data_repository_associations
    listing = pages(describe, Filters=[{"Name": "file-system-id", "Values": [id]}]) if id else pages(describe)
    return [association for page in listing for association in page.get("Associations", ())]


def links_of(aws: Aws, system: shapes.fsx.FileSystemTypeDef, mount: str) -> list[LiveLink]:
    if older := system["LustreConfiguration"].get("DataRepositoryConfiguration"):
        # From before associations: the whole file system, and nothing is exported by itself.
        policy, url = older.get("AutoImportPolicy", "NONE"), older["ImportPath"].rstrip("/") + "/"
        return [LiveLink(mount, url, False, "CHANGED" in policy, deletes="DELETED" in policy)]
    return sorted(read_association(each, mount) for each in list_associations(aws, system["FileSystemId"]))
