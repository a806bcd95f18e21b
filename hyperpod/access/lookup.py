"""Finding a cluster's nodes in AWS, and remembering them so that most logins need not ask."""

import json
import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from hyperpod.access import ssm
from hyperpod.access.roster import Node, Roster, hostname_of, numbered
from hyperpod.aws.cluster import (
    PARAMETERS_FILE,
    LiveCluster,
    NoSuchCluster,
    group_roles,
    list_nodes,
    require_cluster,
)
from hyperpod.aws.session import Aws
from hyperpod.errors import HyperPodError
from hyperpod.home import Cache, digest
from hyperpod.target import Target

_RECENT_SECONDS = 30
_CREDENTIAL_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_DEFAULT_REGION",
    "AWS_ENDPOINT_URL",
    "AWS_ROLE_ARN",
)
_CREDENTIAL_FILES = {"AWS_CONFIG_FILE": "~/.aws/config", "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}


def look_up(target: Target) -> Roster:
    """The nodes as AWS has them now: one call per hundred."""
    cluster = _require(target)
    if "Eks" in cluster.description.get("Orchestrator", ()):
        raise HyperPodError(f"cluster {target.name!r} runs Kubernetes, not Slurm", "reach it with kubectl")
    earlier = next((known for known in sightings(target.name) if known.arn == cluster.arn), None)
    hostnames = {node.instance_id: node.hostname for node in earlier.nodes} if earlier else {}
    nodes = []
    for each in list_nodes(target.aws, cluster.arn):
        if instance := each.get("InstanceId"):
            hostname = hostname_of(each.get("PrivateDnsHostname", "")) or hostnames.get(instance, "")
            state = each["InstanceStatus"]
            facts = hostname, state["Status"], each.get("InstanceType", ""), state.get("Message", "")
            nodes.append(Node(instance, each["InstanceGroupName"], "", *facts))
    roster = Roster(cluster.name, cluster.arn, cluster.status, dict.fromkeys(cluster.counts, ""), tuple(nodes))
    if earlier and earlier.roles.keys() == roster.roles.keys() and all(earlier.roles.values()):
        roles = earlier.roles  # a group's role can never change
    else:
        roles = group_roles(target.aws, cluster, _ask_a_node(target.aws, roster)) or roster.roles
    nodes = [node._replace(role=roles.get(node.group, "")) for node in nodes]
    return remember(target, roster._replace(roles=roles, nodes=numbered(nodes)))


def _require(target: Target) -> LiveCluster:
    try:
        return require_cluster(target.aws, target.name)
    except NoSuchCluster as error:
        for seen in sightings(target.name):
            if (seen.account, seen.region) != (target.aws.account, target.region):
                same = seen.account == target.aws.account
                fix = f"pass --region {seen.region}" if same else "pass --profile for that account"
                where = f"it was last seen in account {seen.account}, region {seen.region}"
                raise NoSuchCluster(f"{error.message}; {where}", fix) from None
        raise


def _ask_a_node(aws: Aws, roster: Roster) -> Iterator[dict[str, Any]]:
    """Its provisioning_parameters.json, for someone who may log in but not read the scripts' bucket."""
    for node in [node for node in roster.nodes if node.running][:1]:
        with suppress(HyperPodError, ValueError, TypeError):  # nodes can still be listed, and named by their group
            yield dict(json.loads(ssm.run_script(aws, roster, node, f"cat /opt/ml/config/{PARAMETERS_FILE}")))


def _place(target: Target) -> str:
    return digest(target.aws.given_region, target.chosen_profile)


def _lookups(name: str) -> Cache:
    return Cache(f"lookups-{digest(name)}")


def remember(target: Target, roster: Roster) -> Roster:
    _lookups(target.name).add({_place(target): [_credentials(), time.time(), roster]})
    return roster


def remembered(target: Target, seconds: float = math.inf) -> Roster | None:
    """The last lookup, unless it is older than that, or the credentials have changed and may mean another account."""
    credentials, when, roster = _lookups(target.name).read().get(_place(target), ("", 0, None))
    return _roster(*roster) if credentials == _credentials() and time.time() - when < seconds else None


def _roster(name: str, arn: str, status: str, roles: dict[str, str], nodes: list[list[Any]]) -> Roster:
    return Roster(name, arn, status, roles, tuple(map(Node._make, nodes)))


def look_up_for(target: Target, selector: str | None) -> Roster:
    """An instance id never passes to another node, so a recent lookup will do: a hundred dead nodes cost one."""
    roster = remembered(target, _RECENT_SECONDS)
    return roster if roster and any(node.instance_id == selector for node in roster.nodes) else look_up(target)


def by_name(target: Target) -> Target:
    """The same cluster, without its file. While that is unchanged, a login is spared loading a YAML parser."""
    if target.file is None or not target.file.is_file() or target.file.stat().st_size > 2**20:
        return target
    cache = Cache(f"file-{digest(target.file.absolute())}")
    content = digest(target.file.read_bytes(), target.region_option)
    if not (named := cache.read().get(content)):
        cache.write({content: (named := [target.name, target.aws.given_region])})
    return Target(named[0], named[1], target.profile, None, target.user, target.identity)


def sightings(name: str) -> Iterator[Roster]:
    """Every cluster of that name that was looked up from here, in any account or region."""
    return (_roster(*roster) for _, _, roster in _lookups(name).read().values())


def forget_lookups(name: str, arns: set[str]) -> None:
    cache = _lookups(name)
    cache.write({place: entry for place, entry in cache.read().items() if _roster(*entry[2]).arn not in arns})


def _credentials() -> str:
    """Changes whenever the account might have, without asking AWS or importing boto3."""
    files = [Path(os.environ.get(name, default)).expanduser() for name, default in _CREDENTIAL_FILES.items()]
    edits = [(str(path), path.stat().st_mtime_ns) for path in files if path.is_file()]
    return digest([os.environ.get(name) for name in _CREDENTIAL_VARIABLES], edits)
