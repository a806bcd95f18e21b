"""Everything that AWS would refuse, or that would go wrong, found before billing starts."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from hyperpod.aws.inventory import take_inventory
from hyperpod.aws.session import Aws, as_finding, explain_or_raise, if_exists
from hyperpod.config.model import Cluster
from hyperpod.cost.estimate import (
    BILLING_KINDS,
    Item,
    buys_more,
    check_limit,
    cluster_items,
    estimate,
    planned_items,
    resource_items,
)
from hyperpod.errors import Finding, FindingsError, HyperPodError
from hyperpod.preflight import network as network
from hyperpod.preflight import quotas as quotas
from hyperpod.preflight import storage as storage
from hyperpod.preflight.account import Account
from hyperpod.preflight.network import check_zone

Check = Callable[[Account], Iterator[Finding]]


def preflight(aws: Aws, cluster: Cluster, zone: str | None = None, paused: bool = False) -> list[Finding]:
    """`zone` is one already chosen. `paused` says that the workers will stay at zero, whatever the file says."""
    if paused:
        groups = (replace(group, count=0) if group.role == "worker" else group for group in cluster.groups)
        cluster = replace(cluster, groups=tuple(groups))
    try:
        _ = aws.account
    except Exception as error:
        return [as_finding(error), Finding("not run", "every other check that asks AWS")]
    checks = dict(CHECKS)
    for index, link in enumerate(cluster.fsx.links):
        if link.s3:
            checks[f"the bucket of link {link.path}"] = partial(storage.check_linked_bucket, index, link)
    runs = map(partial(_run, Account(aws, cluster, zone)), checks, checks.values())
    with ThreadPoolExecutor(len(checks)) as pool:
        return [finding for found in pool.map(list[Finding], runs) for finding in found]


def _run(account: Account, subject: str, check: Check) -> Iterator[Finding]:
    try:
        yield from check(account)
    except HyperPodError as error:
        yield from error.findings if isinstance(error, FindingsError) else [as_finding(error)]
    except Exception as error:
        known = explain_or_raise(error)
        yield Finding("not run", f"the check of {subject}: {known.message}", known.fix)


def check_training_plans(account: Account) -> Iterator[Finding]:
    for index, group in enumerate(account.cluster.groups):
        if not group.training_plan or group.name not in account.added_nodes:
            continue
        name, where = group.training_plan.rpartition("/")[2], f"groups[{index}].training_plan"
        if (plan := account.plan(group.training_plan)) is None:
            yield Finding.error(f"there is no training plan {name}", "see `aws sagemaker list-training-plans`", where)
            continue
        types = {capacity["InstanceType"] for capacity in plan.get("ReservedCapacitySummaries", ())}
        wanted = sum(other.count for other in account.cluster.groups if other.training_plan == group.training_plan)
        if "hyperpod-cluster" not in plan.get("TargetResources", ["hyperpod-cluster"]):
            yield Finding.error(f"the training plan {name} is not for HyperPod clusters", "use one that is", where)
        elif plan["Status"] not in ("Active", "Scheduled"):
            yield Finding.error(f"the training plan {name} is {plan['Status']}", "use an active one", where)
        elif types and group.type not in types:
            yield Finding.error(f"the training plan {name} reserves {min(types)}", f"write `type: {min(types)}`", where)
        elif wanted > plan.get("TotalInstanceCount", wanted):
            message = f"the training plan {name} reserves {plan['TotalInstanceCount']} nodes, not {wanted}"
            yield Finding.error(message, "put the rest in a group without the plan", where)
        elif plan["Status"] == "Scheduled":
            message = f"the training plan {name} has not begun, so {group.name} gets no nodes yet"
            yield Finding.warning(
                message, "the controller and FSx bill from now on: create them nearer the time", where
            )


def check_ldap_secret(account: Account) -> Iterator[Finding]:
    if ldap := account.cluster.ldap:
        client = account.aws.client("secretsmanager", ldap.bind_secret.split(":")[3])
        if not if_exists(client.describe_secret, SecretId=ldap.bind_secret):
            fix = "see `aws secretsmanager list-secrets`"
            yield Finding.error(f"there is no secret {ldap.bind_secret}", fix, "ldap.bind_secret")


def check_cost(account: Account) -> Iterator[Finding]:
    """Nobody may be kept from making a cluster cheaper, so a change that buys nothing more is only warned of."""
    if (limit := account.cluster.limits.usd_per_hour) is None:
        return
    for finding in check_limit(estimate(account.aws, account.cluster), limit):
        more = buys_more(planned_items(account.cluster), _paid_for(account))
        yield finding if more else finding._replace(level="warning")


def _paid_for(account: Account) -> list[Item]:
    """Not being able to see what runs must not lift the limit, so then everything counts as new."""
    try:
        if (running := account.running) is None:
            return []
        found = take_inventory(account.aws, account.cluster.name, kinds=BILLING_KINDS).resources
    except Exception as error:
        explain_or_raise(error)
        return []
    return [*cluster_items(running), *(item for r in found for item in resource_items(r))]


CHECKS: dict[str, Check] = {
    "the zone": check_zone,
    "quotas": quotas.check_quotas,
    "the quota of network interfaces": quotas.check_interfaces,
    "training plans": check_training_plans,
    "the subnet": network.check_subnet,
    "the subnet's routes": network.check_routes,
    "the security group": network.check_security_group,
    "the file system": storage.check_file_system,
    "the data bucket": storage.check_data_bucket,
    "the LDAP secret": check_ldap_secret,
    "the cost limit": check_cost,
}
