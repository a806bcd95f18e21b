"""From the manual flow's files to a cluster file, saying all that is dropped, guessed or a placeholder."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from hyperpod.config.build import HEALTH_CHECKS
from hyperpod.config.load import check_data, moved
from hyperpod.config.model import Group
from hyperpod.config.render import NODE_TYPES
from hyperpod.config.rules import RESERVED_TAGS
from hyperpod.config.workshop.files import ManualFiles, check_pair, named_groups
from hyperpod.errors import Finding, refuse_errors
from hyperpod.names import MOUNT
from hyperpod.yamlfile.document import Document, dump_yaml

Claim = tuple[str, str]  # a value, and the `file:line` that gives it

_RENAMED = {"InstanceType": "type", "ThreadsPerCore": "threads_per_core", "TrainingPlanArn": "training_plan"}
_KNOWN_KEYS = re.compile(  # those that are carried over, and those that only report a live cluster's state
    r"Cluster(Name|Arn|Status)|InstanceGroups|VpcConfig|NodeRecovery|Tags|Orchestrator|CreationTime|FailureMessage"
    r"|ResponseMetadata|Instance(GroupName|Type|Count|StorageConfigs|TypeDetails)|ThreadsPerCore|TrainingPlanArn"
    r"|OnStartDeepHealthChecks|SlurmConfig|LifeCycleConfig|ExecutionRole|Current\w+|Desired\w+|Target\w+|\w*Status"
    r"|ActiveOperations|version|workload_manager|(controller|login)_group|worker_groups|fsx_(dns_name|mountname)"
)
_ENV_KEYS = ("AWS_REGION", "SUBNET_ID", "SECURITY_GROUP", "FSX_ID")


class Placeholder(Finding):
    """An import can do without the value, and AWS cannot."""


def import_cluster(files: ManualFiles, name: str | None, region: str | None) -> tuple[str, list[Finding]]:
    """The text of cluster.yaml, which is valid, and what its reader should know."""
    notes = refuse_errors(check_pair(files))
    request = files.request
    data: dict[str, Any] = {"name": _name(files, name, notes), "region": find_region(files, region, notes)}
    if not data["region"]:
        notes.append(Finding.error("none of the files gives the region", "pass --region"))
    groups = _groups(files, notes)
    if not (network := find_network(files, notes)):
        notes.append(Finding.warning("there is no pair of subnet and security group, so the cluster gets a new VPC"))
    users = dict(_users(files, notes))
    tags = {tag["Key"]: tag["Value"] for tag in request.data.get("Tags", ())}
    optional = {
        "groups": groups,
        "network": network,
        "fsx": _fsx(files, bool(network), notes),
        "users": list(users.values()),
        "setup": "managed" if files.managed else None,
        "tags": {key: value for key, value in tags.items() if not key.startswith(RESERVED_TAGS)},
    }
    data |= {key: value for key, value in optional.items() if value}
    if request.data.get("NodeRecovery") == "None":
        data["node_recovery"] = False
    notes += _dropped(files)
    _refuse_errors_alone(notes)
    places = {f"users[{index}]": place for index, place in enumerate(users)}
    places |= {f"groups[{index}]": request.where(f"InstanceGroups[{index}]") for index in range(len(groups))}
    for finding in check_data(data, Path())[1]:
        notes.append(moved(finding, places) or finding._replace(where=request.source))
    return dump_yaml(data), _refuse_errors_alone(notes)


def slurm_groups(files: ManualFiles, notes: list[Finding]) -> list[Group]:
    """As much of each group as Slurm's layout depends on."""
    return [
        Group(g["name"], g["role"], g["type"], g["count"], partition=g.get("partition", g["type"]))
        for g in _groups(files, notes)
    ]


def _refuse_errors_alone(notes: list[Finding]) -> list[Finding]:
    refuse_errors(note for note in notes if note.level == "error")
    return notes


def _agreed(what: str, claims: list[Claim], pattern: str, notes: list[Finding]) -> str:
    """The value on which all the files agree, leaving out placeholders; empty if there is none."""
    real = []
    for value, where in claims:
        if re.fullmatch(pattern, value) and not re.search(r"-0{8}", value):
            real.append((value, where))
        elif value:
            fix = "fill it in: as it is, it cannot be used"
            notes.append(Placeholder.warning(f"the {what} {value!r} is a placeholder", fix, where))
    for value, where in real[1:]:
        if value != real[0][0]:
            message = f"the {what} is {value} here, but {real[0][0]} in {real[0][1]}"
            notes.append(Finding.error(message, "correct one, or leave out the file that is stale", where))
    if real and "0123456789abcdef" in real[0][0]:
        notes.append(Finding.warning(f"the {what} {real[0][0]} looks like a placeholder; check it", where=real[0][1]))
    return real[0][0] if real else ""


def _claim(document: Document | None, key: str) -> list[Claim]:
    return [(document.data[key], document.where(key))] if document and document.data.get(key) else []


def _id_pattern(prefix: str) -> str:
    return rf"{prefix}-([0-9a-f]{{8}}|[0-9a-f]{{17}})"


def _name(files: ManualFiles, given: str | None, notes: list[Finding]) -> str:
    own = _agreed("cluster name", _claim(files.request, "ClusterName"), r"[^$<{]+", notes)
    if not given and not own:
        notes.append(Finding.error("none of the files names the cluster", "pass --name"))
    elif "ClusterArn" in files.request.data and given in (None, own):
        message = f"cluster {own!r} exists, and `hp up` does not take over a cluster that it did not make"
        notes.append(Finding.warning(message, f"pass --name for a new one, or use `--cluster {own}` on the old"))
    return given or own


def _dns_names(files: ManualFiles) -> list[Claim]:
    names = dict(_claim(files.parameters, "fsx_dns_name"))
    for index, group in enumerate(files.groups):
        for storage in group.get("InstanceStorageConfigs", ()):
            if name := storage.get("FsxLustreConfig", {}).get("DnsName"):
                names.setdefault(name, files.request.where(f"InstanceGroups[{index}].InstanceStorageConfigs"))
    return list(names.items())


def find_region(files: ManualFiles, given: str | None, notes: list[Finding]) -> str:
    claims = _claim(files.env, "AWS_REGION")
    claims += [(arn.split(":")[3], where) for arn, where in _claim(files.request, "ClusterArn") if arn.count(":") > 3]
    claims += [(name.split(".")[2], where) for name, where in _dns_names(files) if name.count(".") > 2]
    found = _agreed("region", claims, r"[a-z]+(-[a-z]+)+-\d+", notes)
    if given and found and given != found:
        where = next(where for value, where in claims if value == found)
        notes.append(Finding.error(f"the region is {found} here, but --region says {given}", "correct one", where))
    return given or found


def find_fsx_id(files: ManualFiles, notes: list[Finding]) -> str:
    claims = [(name.partition(".")[0], where) for name, where in _dns_names(files)] + _claim(files.env, "FSX_ID")
    return _agreed("file system", claims, _id_pattern("fs"), notes)


def _fsx(files: ManualFiles, reachable: bool, notes: list[Finding]) -> dict[str, str]:
    fsx_id = find_fsx_id(files, notes)
    if fsx_id and reachable:
        return {"id": fsx_id}
    why = f"{fsx_id} cannot be reached from a new VPC" if fsx_id else "no file system is given"
    notes.append(Finding.warning(f"{why}, so the cluster gets a new, empty one of 1200 GiB"))
    return {}


def find_network(files: ManualFiles, notes: list[Finding]) -> dict[str, str]:
    network = {}
    for key, field, variable, prefix in (
        ("subnet", "Subnets", "SUBNET_ID", "subnet"),
        ("security_group", "SecurityGroupIds", "SECURITY_GROUP", "sg"),
    ):
        listed = files.request.data.get("VpcConfig", {}).get(field, [])
        where = files.request.where(f"VpcConfig.{field}")
        kept = [value for value in listed if value == files.env.data.get(variable)][:1] or listed[:1]
        if others := [value for value in listed if value not in kept]:
            notes.append(Finding.warning(f"dropped {', '.join(others)}: a cluster file names one {key}", where=where))
        claims = [(value, where) for value in kept] + _claim(files.env, variable)
        network[key] = _agreed(key.replace("_", " "), claims, _id_pattern(prefix), notes)
    return network if all(network.values()) else {}


def _roles(files: ManualFiles, notes: list[Finding]) -> dict[str, str]:
    if files.parameters:
        return {name: role for _, name, role in reversed(list(named_groups(files.parameters)))}
    names = [group["InstanceGroupName"] for group in files.groups]
    if files.managed:
        roles = {kind: role for role, kind in NODE_TYPES.items()}
        kinds = (group.get("SlurmConfig", {}).get("NodeType", "Compute") for group in files.groups)
        return {name: roles[kind] for name, kind in zip(names, kinds, strict=True)}
    guessed = dict.fromkeys(names, "worker")
    logins = [name for name in names if "login" in name.lower()]
    single = [g["InstanceGroupName"] for g in files.groups if _count(g) == 1 and g["InstanceGroupName"] not in logins]
    heads = [name for name in names if re.search("control|ctrl|head|master", name, re.IGNORECASE)] or single
    guessed |= dict.fromkeys(logins[:1], "login") | dict.fromkeys(heads[:1], "controller")
    listing = ", ".join(f"{name} as {role}" for name, role in guessed.items())
    notes.append(Finding.warning(f"guessed the roles: {listing}", "check them", files.request.source))
    return guessed


def _count(group: dict[str, Any]) -> int:
    return int(group.get("InstanceCount", group.get("TargetCount", 1)))


def _groups(files: ManualFiles, notes: list[Finding]) -> list[dict[str, Any]]:
    roles = _roles(files, notes)
    workers = files.parameters.data.get("worker_groups", ()) if files.parameters else ()
    partitions = {entry["instance_group_name"]: entry.get("partition_name") for entry in reversed(workers)}
    short = {api: word for word, api in HEALTH_CHECKS.items()}
    groups = []
    for index, given in enumerate(files.groups):
        name, where = given["InstanceGroupName"], files.request.where(f"InstanceGroups[{index}]")
        if not {"InstanceCount", "TargetCount"} & set(given):
            notes.append(Finding.warning(f"group {name!r} has no count; guessed 1", where=where))
        group = {"name": name, "role": roles[name], "type": given["InstanceType"], "count": _count(given)}
        partition = partitions.get(name) or next(iter(given.get("SlurmConfig", {}).get("PartitionNames", ())), None)
        volumes = (storage.get("EbsVolumeConfig", {}) for storage in given.get("InstanceStorageConfigs", ()))
        optional = {
            "disk_gb": next(filter(None, (volume.get("VolumeSizeInGB") for volume in volumes)), None),
            **{ours: given.get(theirs) for theirs, ours in _RENAMED.items()},
            "partition": partition if roles[name] == "worker" and partition != group["type"] else None,
            "health_checks": [short.get(check, check) for check in given.get("OnStartDeepHealthChecks", ())],
        }
        groups.append(group | {key: value for key, value in optional.items() if value})
    return groups


def _users(files: ManualFiles, notes: list[Finding]) -> Iterator[tuple[str, dict[str, Any]]]:
    seen = []
    for where, given in files.users.data.items() if files.users else ():
        user, default = dict(given), f"{MOUNT}/{given['name']}"
        home = PurePosixPath(user.pop("home", default))
        if not home.is_relative_to(MOUNT):
            notes.append(Finding.warning(f"the home {home} is not on FSx; it becomes {default}", where=where))
        elif str(home) != default:
            user["home"] = str(home)
        if user not in seen:
            seen.append(user)
            yield where, user


def _dropped(files: ManualFiles) -> Iterator[Finding]:
    request = files.request
    scripts = dict.fromkeys(group.get("LifeCycleConfig", {}).get("SourceS3Uri") for group in files.groups)
    if uris := list(filter(None, scripts)):
        differ = " (the groups disagree on where they are)" if len({uri.rstrip("/") for uri in uris}) > 1 else ""
        message = f"dropped the lifecycle scripts in {' and '.join(uris)}{differ}; ours take their place"
        yield Finding.warning(message, "list any steps of your own under `hooks`", request.source)
    if roles := list(dict.fromkeys(str(group["ExecutionRole"]) for group in files.groups if "ExecutionRole" in group)):
        message = f"dropped the execution role {' and '.join(roles)}; the cluster gets roles of its own"
        yield Finding.warning(message, where=request.source)
    places = [(request, "", request.data)]
    places += [(request, f"InstanceGroups[{index}].", group) for index, group in enumerate(files.groups)]
    places += [(files.parameters, "", files.parameters.data)] if files.parameters else []
    given = ((doc, prefix, key) for doc, prefix, data in places for key in data if data[key])
    lost = [(doc, prefix + key) for doc, prefix, key in given if not _KNOWN_KEYS.fullmatch(key)]
    for document, key in [*lost, *((request, key) for key in _lost_details(files))]:
        yield Finding.warning(f"dropped {key}: a cluster file has no such setting", where=document.where(key))
    if unused := [key for key in files.env.data if key not in _ENV_KEYS]:
        yield Finding.warning(f"dropped {', '.join(unused)}: not needed in a cluster file", where=files.env.source)


def _lost_details(files: ManualFiles) -> Iterator[str]:
    slurm = files.request.data.get("Orchestrator", {}).get("Slurm")
    if isinstance(slurm, dict):
        yield from (f"Orchestrator.Slurm.{key}" for key, value in slurm.items() if value != "Merge")
    for index, tag in enumerate(files.request.data.get("Tags", ())):
        if tag["Key"].startswith("aws:"):
            yield f"Tags[{index}]"
    for index, group in enumerate(files.groups):
        for number, storage in enumerate(group.get("InstanceStorageConfigs", ())):
            key = f"InstanceGroups[{index}].InstanceStorageConfigs[{number}]"
            yield from (f"{key}.{kind}" for kind in storage if kind not in ("EbsVolumeConfig", "FsxLustreConfig"))
            volume = storage.get("EbsVolumeConfig", {})
            yield from (f"{key}.EbsVolumeConfig.{name}" for name in volume if volume[name] and name != "VolumeSizeInGB")
            if storage.get("FsxLustreConfig", {}).get("MountPath", MOUNT) != MOUNT:
                yield f"{key}.FsxLustreConfig.MountPath"
