"""Everything that can refuse an `up`, run before Pulumi hears of any resource."""

from collections.abc import Iterator
from typing import NamedTuple

from hyperpod.access.connection import connect
from hyperpod.aws.clusters import find_cluster
from hyperpod.aws.explain import explain
from hyperpod.aws.preflight import preflight
from hyperpod.aws.session import Aws
from hyperpod.aws.zones import choose_zone
from hyperpod.config.model import Cluster
from hyperpod.data import save
from hyperpod.data.links import live_links
from hyperpod.errors import Finding, refuse_errors
from hyperpod.names import MOUNT, data_bucket
from hyperpod.stack import capacity
from hyperpod.stack.changes import Live, check_changes, dropped_links
from hyperpod.stack.cluster_api import is_paused, shrinking
from hyperpod.stack.inventory import take_inventory
from hyperpod.target import Target

NODES_SUBNET = "private"  # the end of its Name tag


class Admission(NamedTuple):
    zone: str
    notes: list[Finding]
    paused: bool


def survey(aws: Aws, name: str) -> Live:
    found = take_inventory(aws, name, kinds=("subnet", "file system", "link")).resources
    subnets, systems, links = ([r.item for r in found if r.kind == kind] for kind in ("subnet", "file system", "link"))
    private = {"Key": "Name", "Value": f"{name}-{NODES_SUBNET}"}
    description = find_cluster(aws, name)
    return Live(
        zone=next((subnet["AvailabilityZone"] for subnet in subnets if private in subnet["Tags"]), None),
        cluster=description,
        paused=description is not None and is_paused(aws, description),
        file_system=next(iter(systems), None),
        links={
            link["FileSystemPath"]: link["DataRepositoryPath"] for link in links if link["Lifecycle"] == "AVAILABLE"
        },
    )


def admit(target: Target, cluster: Cluster) -> Admission:
    aws = target.aws
    bucket = data_bucket(aws.account, aws.region, cluster.name)
    live = survey(aws, cluster.name)
    refuse_errors(check_changes(cluster, live))
    # A zone that we chose stays, even when a new instance type would have led to another.
    zone = live.zone if live.zone and not cluster.zone else choose_zone(aws, cluster)
    findings = [
        *preflight(aws, cluster, zone, paused=live.paused),
        *_check_dropped(target, dropped_links(cluster, live, bucket)),
    ]
    notes = refuse_errors(findings)
    counts = {group.name: group.count for group in cluster.groups}
    if live.cluster and live.cluster["ClusterStatus"] == "InService" and (smaller := shrinking(live.cluster, counts)):
        capacity.check_release(target, smaller)
    return Admission(zone, notes, live.paused)


def _check_dropped(target: Target, paths: list[str]) -> Iterator[Finding]:
    if not paths:
        return
    try:
        links = live_links(target)
        counts = save.unsaved_under(connect(target, "controller"), links, [MOUNT + path.rstrip("/") for path in paths])
    except Exception as error:
        known = explain(error)
        if known is None:
            raise
        message = f"cannot tell whether {', '.join(paths)} holds files that are not in S3: {known.message}"
        yield Finding.error(message, "keep the link until the cluster can be reached", "fsx.links")
        return
    for path, count in counts.items():
        if count:
            fix = f"keep the link until `hp data status` shows nothing waiting, or move those files out of {path}"
            yield Finding.error(
                f"dropping the link of {path} would strand {count:,} file(s) not yet in S3", fix, "fsx.links"
            )
