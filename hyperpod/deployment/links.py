"""Changing links without losing the files under them."""

from collections.abc import Iterator, Mapping
from typing import Literal

from hyperpod.access.connection import Connection
from hyperpod.aws.fsx import read_association
from hyperpod.aws.inventory import Resource
from hyperpod.aws.session import Aws, explain_or_raise, if_exists
from hyperpod.deployment.identity import Deployment
from hyperpod.errors import Finding, HyperPodError, Say
from hyperpod.names import MOUNT
from hyperpod.portable.s3 import S3Url
from hyperpod.saves import control
from hyperpod.storage import live_links
from hyperpod.target import Target
from hyperpod.waiting import polls
from hyperpod.wording import count_text

EVENTS: list[Literal["NEW", "CHANGED", "DELETED"]] = ["NEW", "CHANGED", "DELETED"]


def _unsaved(target: Target, paths: list[str]) -> dict[str, int]:
    """For those of these folders, given from the file system's root, that hold files which S3 lacks: how many."""
    folders = [MOUNT + path.rstrip("/") for path in paths]
    controller = Connection(target, "controller")
    listed = ((folder, control.unsaved(controller, live_links(target), folder)) for folder in folders)
    return {folder: counts["unsaved"].files for folder, counts in listed if "unsaved" in counts}


def _holds_files(aws: Aws, url: str) -> bool:
    bucket, prefix = S3Url.of(url)
    reply = if_exists(aws.client("s3").list_objects_v2, Bucket=bucket, Prefix=prefix, MaxKeys=2)
    return reply is not None and any(item["Key"] != prefix for item in reply.get("Contents", ()))


def check_relinking(target: Target, dropped: list[str], added: Mapping[str, str]) -> Iterator[Finding]:
    """A dropped link strands what it has not exported, and a new one's import overwrites files of the same name."""
    try:
        stranded = _unsaved(target, dropped)
        covered = _unsaved(target, [path for path, url in added.items() if _holds_files(target.aws, url)])
    except Exception as error:
        known = explain_or_raise(error)
        message = f"cannot tell whether {', '.join([*dropped, *added])} holds files that S3 lacks: {known.message}"
        yield Finding.error(message, "leave the links as they are until the cluster can be reached", "fsx.links")
        return
    for path, count in stranded.items():
        fix = f"keep the link until `hp data status` shows nothing waiting, or move those files out of {path}"
        yield Finding.error(f"dropping the link of {path} would strand {count_text(count)} not in S3", fix, "fsx.links")
    for path, count in covered.items():
        message = f"the new link's import could overwrite {count_text(count)} that exist only in {path}"
        yield Finding.error(message, "move them elsewhere first, or link another folder", "fsx.links")


def wait_for_exports(deployment: Deployment, say: Say) -> None:
    """For a file system that stays: the next link's import would put older objects over unexported files."""
    paths = [link.item["FileSystemPath"] for link in deployment.find("link") if read_association(link.item).export]
    for waited in polls(600, "FSx to export its files", "`hp data status` shows what is waiting"):
        if not (waiting := _unsaved(deployment.target, paths)):
            return
        if not waited:
            say(f"Waiting for FSx to export {count_text(sum(waiting.values()))}")


def wrongly_exporting(deployment: Deployment, exports: Mapping[str, bool]) -> list[Resource]:
    return [
        link
        for link in deployment.find("link")
        if link.state == "available"
        and exports.get(link.item["FileSystemPath"]) is (not read_association(link.item).export)
    ]


def set_exports(deployment: Deployment, exports: Mapping[str, bool]) -> None:
    """pulumi-aws takes a missing export policy to mean "as it is", so it never turns exporting off."""
    for link in wrongly_exporting(deployment, exports):
        events = EVENTS if exports[link.item["FileSystemPath"]] else []
        deployment.aws.client("fsx").update_data_repository_association(
            AssociationId=link.id, S3={"AutoImportPolicy": {"Events": EVENTS}, "AutoExportPolicy": {"Events": events}}
        )
    for _ in polls(3600, "the links to be updated"):
        if not any(link.state == "updating" for link in deployment.find("link")):
            break
    if wrong := wrongly_exporting(deployment, exports):
        raise HyperPodError(
            f"FSx did not change the exporting of {wrong[0].item['FileSystemPath']}", "run `hp up` again"
        )
