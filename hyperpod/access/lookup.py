"""Finding a cluster's nodes in AWS, and remembering them so that most logins need not ask."""

import json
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
from hyperpod.files import write_file
from hyperpod.home import digest, folder
from hyperpod.target import Target

_VERSION = 1
_RECENT_SECONDS = 30
_LARGEST_REMEMBERED_FILE = 2**20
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
            hostname, state = (
                hostname_of(each.get("PrivateDnsHostname", "")) or hostnames.get(instance, ""),
                each["InstanceStatus"],
            )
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
                fix = (
                    f"pass --region {seen.region}"
                    if seen.account == target.aws.account
                    else "pass --profile for that account"
                )
                where = f"it was last seen in account {seen.account}, region {seen.region}"
                raise NoSuchCluster(f"{error.message}; {where}", fix) from None
        raise


def _ask_a_node(aws: Aws, roster: Roster) -> Iterator[dict[str, Any]]:
    """Its provisioning_parameters.json, for someone who may log in but not read the scripts' bucket."""
    for node in [node for node in roster.nodes if node.running][:1]:
        with suppress(HyperPodError, ValueError, TypeError):  # nodes can still be listed, and named by their group
            yield dict(json.loads(ssm.run_script(aws, roster, node, f"cat /opt/ml/config/{PARAMETERS_FILE}")))


def remember(target: Target, roster: Roster) -> Roster:
    record = {"version": _VERSION, "credentials": _credentials(), "directory": roster}
    write_file(_cache(target), json.dumps(record))
    return roster


def remembered(target: Target) -> Roster | None:
    """The last lookup, unless the credentials have changed since and may now mean another account."""
    credentials, roster = _read(_cache(target))
    return roster if credentials == _credentials() else None


def look_up_for(target: Target, selector: str | None) -> Roster:
    """An instance id never passes to another node, so a recent lookup will do: a hundred dead nodes cost one."""
    roster = remembered(target)
    if roster and any(node.instance_id == selector for node in roster.nodes):
        with suppress(FileNotFoundError):
            if time.time() - _cache(target).stat().st_mtime < _RECENT_SECONDS:
                return roster
    return look_up(target)


def by_name(target: Target) -> Target:
    """The same cluster, without its file. While that is unchanged, a login is spared loading a YAML parser."""
    if target.file is None or not target.file.is_file() or target.file.stat().st_size > _LARGEST_REMEMBERED_FILE:
        return target
    note = folder("lookups") / f"file.{digest(target.file.absolute())}"
    content = digest(target.file.read_bytes(), target.region_option)
    with suppress(FileNotFoundError, ValueError):
        seen, name, region = json.loads(note.read_bytes())
        if seen == content:
            return Target(name, region, target.profile, None, target.user, target.identity)
    write_file(note, json.dumps([content, target.name, target.given_region]))
    return target


def sightings(name: str) -> Iterator[Roster]:
    """Every cluster of that name that was looked up from here, in any account or region."""
    return filter(None, (_read(path)[1] for path in _caches(name)))


def forget_lookups(name: str, arns: set[str]) -> None:
    for path in _caches(name):
        roster = _read(path)[1]
        if roster is None or roster.arn in arns:
            path.unlink(missing_ok=True)


def _cache(target: Target) -> Path:
    return folder("lookups") / f"{digest(target.name)}.{digest(target.given_region, target.chosen_profile)}.json"


def _caches(name: str) -> list[Path]:
    return sorted(folder("lookups").glob(f"{digest(name)}.*.json"))


def _read(path: Path) -> tuple[str, Roster | None]:
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):  # it is only a cache
        record = json.loads(path.read_bytes())
        if record["version"] == _VERSION:
            name, arn, status, roles, nodes = record["directory"]
            return record["credentials"], Roster(name, arn, status, roles, tuple(map(Node._make, nodes)))
    return "", None


def _credentials() -> str:
    """Changes whenever the account might have, without asking AWS or importing boto3."""
    files = [Path(os.environ.get(name, default)).expanduser() for name, default in _CREDENTIAL_FILES.items()]
    edits = [(str(path), path.stat().st_mtime_ns) for path in files if path.is_file()]
    return digest([os.environ.get(name) for name in _CREDENTIAL_VARIABLES], edits)
