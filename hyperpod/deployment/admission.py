"""Everything that can refuse an `up`, run before Pulumi hears of any resource."""

from typing import NamedTuple

from hyperpod.aws.cluster import find_cluster, is_paused
from hyperpod.aws.inventory import take_inventory
from hyperpod.aws.session import Aws
from hyperpod.config.model import Cluster
from hyperpod.deployment.cluster_request import shrinking
from hyperpod.deployment.links import check_relinking
from hyperpod.errors import Finding, refuse_errors
from hyperpod.names import data_bucket
from hyperpod.nodes import capacity
from hyperpod.preflight.changes import Existing, added_links, check_changes, dropped_links
from hyperpod.preflight.checks import preflight
from hyperpod.preflight.network import choose_zone
from hyperpod.target import Target

_UNUSED = ("CREATING", "FAILED", "DELETING")
NODES_SUBNET = "private"  # the end of its Name tag


class Admission(NamedTuple):
    zone: str
    notes: list[Finding]
    paused: bool


def find_existing(aws: Aws, name: str) -> Existing:
    found = take_inventory(aws, name, kinds=("subnet", "file system", "link")).resources
    subnets, systems, links = ([r.item for r in found if r.kind == kind] for kind in ("subnet", "file system", "link"))
    private = {"Key": "Name", "Value": f"{name}-{NODES_SUBNET}"}
    cluster = find_cluster(aws, name)
    return Existing(
        zone=next((subnet["AvailabilityZone"] for subnet in subnets if private in subnet["Tags"]), None),
        cluster=cluster,
        paused=cluster is not None and is_paused(aws, cluster),
        file_system=next(iter(systems), None),
        links={
            link["FileSystemPath"]: link["DataRepositoryPath"] for link in links if link["Lifecycle"] not in _UNUSED
        },
    )


def admit(target: Target, cluster: Cluster) -> Admission:
    aws = target.aws
    bucket = data_bucket(aws.account, aws.region, cluster.name)
    live = find_existing(aws, cluster.name)
    refuse_errors(check_changes(cluster, live))
    # A zone that we chose stays, even when a new instance type would have led to another.
    zone = live.zone if live.zone and not cluster.zone else choose_zone(aws, cluster)
    findings = [
        *preflight(aws, cluster, zone, paused=live.paused),
        *check_relinking(target, dropped_links(cluster, live, bucket), added_links(cluster, live, bucket)),
    ]
    notes = refuse_errors(findings)
    counts = {group.name: group.count for group in cluster.groups}
    if live.cluster and live.cluster.status == "InService" and (smaller := shrinking(live.cluster, counts)):
        capacity.check_release(target, smaller)
    return Admission(zone, notes, live.paused)
