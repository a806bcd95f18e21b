"""Finding a cluster's nodes in AWS, and remembering them so that most logins need not ask."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from hyperpod.access.roster import Node, Roster, hostname_of, numbered
from hyperpod.aws.cluster import PARAMETERS_FILE, Description, find_cluster, list_nodes, read_parameters, script_folders
from hyperpod.aws.session import Aws, error_code
from hyperpod.errors import HyperPodError
from hyperpod.files import write_file
from hyperpod.home import digest, folder
from hyperpod.target import Target

_VERSION = 1
_RECENT_SECONDS = 30
_LARGEST_REMEMBERED_FILE = 2**20
_API_ROLES = {"Controller": "controller", "Login": "login"}
_CREDENTIAL_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_DEFAULT_REGION",
    "AWS_ENDPOINT_URL",
    "AWS_ROLE_ARN",
)
_CREDENTIAL_FILES = {"AWS_CONFIG_FILE": "~/.aws/config", "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials"}


class NoSuchCluster(HyperPodError):
    """The name is unknown in this account and region."""


def look_up(target: Target) -> Roster:
    """The nodes as AWS has them now: one call per hundred."""
    description = find_cluster(target.aws, target.name)
    if description is None:
        raise _not_found(target)
    if "Eks" in description.get("Orchestrator", {}):
        raise HyperPodError(f"cluster {target.name!r} runs Kubernetes, not Slurm", "reach it with kubectl")
    arn = description["ClusterArn"]
    earlier = next((known for known in sightings(target.name) if known.arn == arn), None)
    hostnames = {node.instance_id: node.hostname for node in earlier.nodes} if earlier else {}
    nodes = [_node(summary, hostnames) for summary in list_nodes(target.aws, arn) if summary.get("InstanceId")]
    groups = dict.fromkeys((group["InstanceGroupName"] for group in description["InstanceGroups"]), "")
    roster = Roster(description["ClusterName"], arn, description["ClusterStatus"], groups, tuple(nodes))
    if earlier and earlier.roles.keys() == groups.keys() and all(earlier.roles.values()):
        roles = earlier.roles  # a group's role can never change
    else:
        roles = group_roles(target.aws, description, roster)
    nodes = [node._replace(role=roles.get(node.group, "")) for node in nodes]
    return remember(target, roster._replace(roles=roles, nodes=numbered(nodes)))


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
            return Target(name, region, target.profile)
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


def _not_found(target: Target) -> NoSuchCluster:
    account, region = target.aws.account, target.region
    message = f"there is no cluster {target.name!r} in account {account}, region {region}"
    for seen in sightings(target.name):
        if (seen.account, seen.region) != (account, region):
            fix = f"pass --region {seen.region}" if seen.account == account else "pass --profile for that account"
            return NoSuchCluster(f"{message}; it was last seen in account {seen.account}, region {seen.region}", fix)
    return NoSuchCluster(message, "look elsewhere with --region or --profile, or create it with `hp up`")


def _node(summary: dict[str, Any], hostnames: dict[str, str]) -> Node:
    instance_id, status = summary["InstanceId"], summary["InstanceStatus"]
    return Node(
        instance_id,
        summary["InstanceGroupName"],
        role="",
        hostname=hostname_of(summary.get("PrivateDnsHostname", "")) or hostnames.get(instance_id, ""),
        status=status["Status"],
        type=summary.get("InstanceType", ""),
        message=status.get("Message", ""),
    )


def group_roles(aws: Aws, description: Description, roster: Roster) -> dict[str, str]:
    """The API knows the roles only if the request gave them; otherwise they are in a file."""
    groups = description["InstanceGroups"]
    declared = {group["InstanceGroupName"]: group.get("SlurmConfig", {}).get("NodeType") for group in groups}
    if "Controller" in declared.values():
        return {name: _API_ROLES.get(kind, "worker") for name, kind in declared.items()}
    for text in _parameter_files(aws, description, roster):
        with suppress(ValueError, AttributeError):
            parameters = json.loads(text)
            named = {parameters.get("login_group"): "login", parameters.get("controller_group"): "controller"}
            if parameters.get("controller_group") in declared:
                return {name: named.get(name, "worker") for name in declared}
    return roster.roles


def _parameter_files(aws: Aws, description: Description, roster: Roster) -> Iterator[bytes]:
    """The copy in S3 first; for someone who may log in but not read that bucket, a node's own."""
    from hyperpod.access import ssm

    for script_folder in script_folders(description):
        try:
            yield read_parameters(aws, script_folder)
        except Exception as error:
            if not error_code(error):
                raise
    for node in [node for node in roster.nodes if node.running][:1]:
        with suppress(HyperPodError):  # nodes can still be listed, and named by their group
            yield ssm.run_script(aws, roster, node, f"cat /opt/ml/config/{PARAMETERS_FILE}").encode()
