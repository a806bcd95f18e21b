"""A cluster as AWS sees it now. It needs neither Pulumi's state nor a login."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from hyperpod.aws.cluster import find_cluster, is_paused
from hyperpod.cost.estimate import Estimate
from hyperpod.cost.live import estimate_live
from hyperpod.storage import find_storage
from hyperpod.target import Target

Overview = dict[str, Any]


def read_overview(target: Target) -> tuple[Overview, Estimate]:
    aws = target.aws
    with ThreadPoolExecutor() as pool:
        finding, pricing = pool.submit(find_storage, target), pool.submit(estimate_live, target)
        cluster = find_cluster(aws, target.name)
        paused = cluster is not None and is_paused(aws, cluster)
    storage = finding.result()
    estimate = pricing.result() if cluster or not pricing.exception() else Estimate(())
    groups, keys = cluster.groups if cluster else (), ("name", "type", "nodes", "wanted", "status")
    size = (storage.capacity or 0) // 2**30
    return {
        "name": target.name,
        "region": target.region,
        "account": aws.account,
        "status": cluster.status if cluster else "Absent",
        "failure": cluster.failure if cluster else "",
        "paused": paused,
        "groups": [{key: getattr(group, key) for key in keys} for group in groups],
        "file_system": storage.file_system and {"id": storage.file_system, "size_gib": size},
        "links": [link._asdict() for link in storage.links] if storage.file_system else [],
    }, estimate


def describe(status: Overview) -> Iterator[str]:
    where = f"account {status['account']}, {status['region']}"
    if status["status"] == "Absent":
        yield f"There is no cluster {status['name']} in {where}. `hp up` creates it."
    else:
        yield f"Cluster {status['name']} ({where}) is {status['status']}."
    if status["paused"]:
        yield "It is paused: `hp resume` brings the workers back, and `hp down` ends the remaining cost."
    if status["failure"]:
        yield f"Its last change failed: {status['failure']}"
    if file_system := status["file_system"]:
        yield f"FSx is {file_system['id']}, {file_system['size_gib']:,} GiB."
    for link in status["links"]:
        yield f"{link['path']} {'<->' if link['export'] else '<-'} {link['url']} {link['problem']}".rstrip()
