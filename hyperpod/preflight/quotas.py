"""Quotas against current use."""

import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import NamedTuple

from hyperpod.aws import shapes
from hyperpod.aws.cluster import LiveCluster, find_cluster, list_clusters
from hyperpod.aws.network import list_interfaces
from hyperpod.aws.session import Aws, ignoring, is_missing, pages
from hyperpod.config.model import Cluster
from hyperpod.errors import Finding
from hyperpod.home import Cache
from hyperpod.preflight.account import Account

PER_CLUSTER = "Maximum number instances allowed per SageMaker HyperPod cluster"
TOTAL = "Total number of instances allowed across SageMaker HyperPod clusters"
VOLUME = "Maximum size of EBS volume in GB for a SageMaker HyperPod cluster instance"
_INTERFACES_CODE = "L-DF5E4CA3"
_FEW_INTERFACES = 500  # a tenth of the default quota: below this, counting them is not worth the wait


class Need(NamedTuple):
    quota: str
    amount: int
    where: str


def type_quota(instance_type: str) -> str:
    return f"{instance_type} for cluster usage"


def needs(cluster: Cluster, growing: Collection[str]) -> list[Need]:
    """A training plan's nodes have a quota of their own, which was checked when the plan was bought."""
    total = sum(group.count for group in cluster.groups)
    found = {name: Need(name, total, "groups") for name in (PER_CLUSTER, TOTAL)}
    for index, group in enumerate(cluster.groups):
        if group.name in growing and not group.training_plan:
            count = sum(g.count for g in cluster.groups if g.type == group.type and not g.training_plan)
            found.setdefault(type_quota(group.type), Need(type_quota(group.type), count, f"groups[{index}].type"))
        if group.name in growing and (group.disk_gb or 0) > found.get(VOLUME, Need("", 0, "")).amount:
            found[VOLUME] = Need(VOLUME, group.disk_gb or 0, f"groups[{index}].disk_gb")
    return list(found.values())


def usage(clusters: Iterable[LiveCluster | None]) -> Counter[str]:
    used: Counter[str] = Counter()
    for group in (group for cluster in clusters if cluster for group in cluster.groups):
        used[TOTAL] += group.billed
        if "TrainingPlanArn" not in group.details and not group.is_spot:
            used[type_quota(group.type)] += group.billed
    return used


def check_quotas(account: Account) -> Iterator[Finding]:
    if not (added := account.added_nodes):
        return
    aws, wanted = account.aws, needs(account.cluster, added)
    with ThreadPoolExecutor(8) as pool:
        looked_up = pool.submit(_find_quotas, aws, {need.quota for need in wanted})
        others = [each["ClusterArn"] for each in list_clusters(aws) if each["ClusterName"] != account.cluster.name]
        used = usage(pool.map(partial(find_cluster, aws), others))
    quotas, held = looked_up.result(), usage([account.running])
    held[PER_CLUSTER] = held[TOTAL]
    for need in wanted:
        if need.amount <= held[need.quota]:  # nodes that only move between groups
            continue
        if (quota := quotas.get(need.quota)) is None:
            yield Finding("not run", f"AWS lists no quota {need.quota!r} in {aws.region}", where=need.where)
        elif (required := need.amount + used[need.quota]) > quota["Value"]:
            beside = f", beside the {used[need.quota]:,} that other clusters use" if used[need.quota] else ""
            message = f"the quota {need.quota!r} is {quota['Value']:,.0f}, and this needs {need.amount:,}{beside}"
            yield Finding.error(message, _request_more(aws, quota, required), need.where)


def _find_quotas(aws: Aws, names: set[str]) -> dict[str, shapes.service_quotas.ServiceQuotaTypeDef]:
    """SageMaker has some twenty pages of quotas. Codes seen before lead straight to ours; the name still decides."""
    cache = Cache("quota-codes")
    codes = cache.read()
    with ThreadPoolExecutor(4) as pool:
        by_code = pool.map(partial(_by_code, aws), [codes[name] for name in names & codes.keys()])
    # A quota that was never changed may have no applied value, and is then only among the defaults.
    client = aws.client("service-quotas")
    applied = pages(client.list_service_quotas, ServiceCode="sagemaker", MaxResults=100)
    defaults = pages(client.list_aws_default_service_quotas, ServiceCode="sagemaker", MaxResults=100)
    found: dict[str, shapes.service_quotas.ServiceQuotaTypeDef] = {}
    for quota in chain.from_iterable(chain(by_code, (p["Quotas"] for p in applied), (p["Quotas"] for p in defaults))):
        if "cluster" in (name := quota["QuotaName"]):
            codes[name] = quota["QuotaCode"]
        if name in names and "Value" in quota:
            found.setdefault(name, quota)
        if len(found) == len(names):
            break
    cache.add(codes)
    return found


def _by_code(aws: Aws, code: str, service: str = "sagemaker") -> list[shapes.service_quotas.ServiceQuotaTypeDef]:
    with ignoring(is_missing):
        listing = pages(aws.client("service-quotas").list_service_quotas, ServiceCode=service, QuotaCode=code)
        return [quota for page in listing for quota in page["Quotas"]]
    return []


def check_interfaces(account: Account) -> Iterator[Finding]:
    """Only a warning: AWS publishes the interfaces of a node for few types, and applies the quota zone by zone."""
    needed = account.added_addresses
    for quota in _by_code(account.aws, _INTERFACES_CODE, "vpc") if needed > _FEW_INTERFACES else ():
        used = len(list_interfaces(account.aws))
        if used + needed > quota["Value"]:
            message = (
                f"the new nodes need about {needed:,} network interfaces; {used:,} of {quota['Value']:,.0f} are in use"
            )
            yield Finding.warning(message, _request_more(account.aws, quota, used + needed), "groups")


def _request_more(aws: Aws, quota: shapes.service_quotas.ServiceQuotaTypeDef, value: int) -> str:
    command = ["aws", "service-quotas", "request-service-quota-increase", "--service-code", quota["ServiceCode"]]
    command += ["--quota-code", quota["QuotaCode"], "--desired-value", str(value), "--region", aws.region]
    return shlex.join(command + (["--profile", aws.profile] if aws.profile else []))
