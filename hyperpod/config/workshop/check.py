"""For people who keep the manual flow: check their files, and write one of them from the other."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from hyperpod.config.load import moved
from hyperpod.config.model import Cluster, User
from hyperpod.config.render import PLACEHOLDER_MOUNT_NAME, fsx_dns_name, slurm_layout
from hyperpod.config.rules import check_group_names, check_instance_types, check_roles
from hyperpod.config.users import check_users
from hyperpod.config.workshop.files import ManualFiles, check_pair, object_schema
from hyperpod.config.workshop.importing import Placeholder, find_fsx_id, find_network, find_region, slurm_groups
from hyperpod.errors import Finding, HyperPodError, refuse_errors
from hyperpod.yamlfile.document import check_document, in_file_order
from hyperpod.yamlfile.tree import Schema

_SCALARS = {"string": "string", "integer": "integer", "long": "integer", "boolean": "boolean"}
_PARAMETERS: Schema = {
    "required": ["version", "workload_manager", "worker_groups"],
    "properties": {
        "version": {"enum": ["1.0.0"]},
        "workload_manager": {"enum": ["slurm"]},
        "worker_groups": {"items": {"required": ["partition_name"]}},
        "fsx_mountname": {"pattern": "^[A-Za-z0-9_-]{1,8}$", "x-fix": "copy MountName from describe-file-systems"},
    },
    "dependentRequired": {"fsx_dns_name": ["fsx_mountname"], "fsx_mountname": ["fsx_dns_name"]},
}


def check_manual_files(files: ManualFiles) -> list[Finding]:
    findings = list(check_pair(files))
    if not any(finding.level == "error" for finding in findings):
        findings += _check_groups(files)
    if "ClusterArn" not in files.request.data:  # describe-cluster's reply is no request
        request = {"ClusterName": "given-on-the-command-line", **files.request.data}
        findings += check_document(replace(files.request, data=request), _request_schema())
    if parameters := files.parameters:
        findings += check_document(parameters, _PARAMETERS)
    elif not files.managed:
        findings.append(Finding("not run", "the groups' roles", "give provisioning_parameters.json too"))
    return in_file_order([*findings, *_check_ids(files), *_check_script_locations(files), *_check_users(files)])


def _check_ids(files: ManualFiles) -> Iterator[Finding]:
    notes: list[Finding] = []
    find_region(files, None, notes)
    find_network(files, notes)
    find_fsx_id(files, notes)
    for note in notes:
        if note.level == "error" or isinstance(note, Placeholder):
            yield note._replace(level="error")


@cache
def _request_schema() -> Schema:
    from botocore.session import get_session

    model = get_session().get_service_model("sagemaker")
    return _shape_schema(model.operation_model("CreateCluster").input_shape)


def _shape_schema(shape: Any) -> Schema:
    """One of botocore's shapes as JSON Schema. botocore itself checks neither patterns nor maxima."""
    if shape.type_name == "structure":
        properties = {name: _shape_schema(member) for name, member in shape.members.items()}
        return {**object_schema(shape.required_members, **properties), "additionalProperties": False}
    kind = "array" if shape.type_name == "list" else _SCALARS.get(shape.type_name)
    schema: dict[str, Any] = {"type": kind} if kind else {}
    suffix = {"array": "Items", "string": "Length", "integer": "imum"}.get(kind or "")
    schema |= {bound + suffix: shape.metadata[bound] for bound in ("min", "max") if suffix and bound in shape.metadata}
    if kind == "array":
        schema["items"] = _shape_schema(shape.member)
    if "\\p{" not in (pattern := shape.metadata.get("pattern", "\\p{")):  # Python's `re` lacks those classes
        schema["pattern"] = f"^(?:{pattern})$"
    if "enum" in shape.metadata and shape.name != "ClusterInstanceType":  # that list goes stale
        schema["enum"] = shape.metadata["enum"]
    return schema


def _check_groups(files: ManualFiles) -> Iterator[Finding]:
    cluster = Cluster("", "", tuple(slurm_groups(files, [])))
    several_controllers = files.parameters and "slurm_configurations" in files.parameters.data
    roles_known = (files.parameters or files.managed) and not several_controllers
    for rule in (check_group_names, check_instance_types, *([check_roles] if roles_known else [])):
        for finding in rule(cluster):
            key = finding.where.replace("groups", "InstanceGroups", 1)
            yield finding._replace(where=files.request.where(key), fix="" if "`" in finding.fix else finding.fix)


def _check_script_locations(files: ManualFiles) -> Iterator[Finding]:
    uris = [group.get("LifeCycleConfig", {}).get("SourceS3Uri", "").rstrip("/") for group in files.groups]
    for index, uri in enumerate(uris):
        if uri and uris[0] and uri != uris[0]:
            message = f"this group's scripts are in {uri}, and the first group's in {uris[0]}"
            where = files.request.where(f"InstanceGroups[{index}].LifeCycleConfig.SourceS3Uri")
            yield Finding.warning(message, "check that both places hold the scripts", where)


def _check_users(files: ManualFiles) -> Iterator[Finding]:
    places, users = {}, list[User]()
    for where, entry in files.users.data.items() if files.users else ():
        if isinstance(entry["uid"], int):
            places[f"users[{len(users)}]"] = where
            users.append(User(entry["name"], entry["uid"], entry.get("home", "")))
        else:
            yield Finding.error(f"the uid {entry['uid']!r} is not a number", "write plain digits", where)
    for finding in check_users(Cluster("", "", (), users=tuple(users))):
        yield moved(finding, places) or finding


def parameters_from(
    files: ManualFiles, fsx_id: str | None, region: str | None, find_mount: Callable[[str, str], tuple[str, str]] | None
) -> tuple[dict[str, Any], list[Finding]]:
    """provisioning_parameters.json for someone's own request, and what was guessed.

    `find_mount` takes a file system's id and region, and gives its DNS name and mount name. Offline there is none.
    """
    if files.managed:
        message = f"{files.request.source} has `SlurmConfig`, and AWS refuses provisioning_parameters.json beside that"
        raise HyperPodError(message, "send the request as it is")
    notes = refuse_errors(check_pair(files))
    groups = slurm_groups(files, notes)
    if not any(group.role == "controller" for group in groups):
        raise HyperPodError("no group looks like the controller", "put `controller` in its name")
    fsx_id, region = fsx_id or find_fsx_id(files, notes), find_region(files, region, notes)
    refuse_errors(notes)
    if not fsx_id:
        notes.append(Finding.warning("no file system is given, so the nodes will not mount /fsx", "pass --fsx-id"))
        return slurm_layout(groups, "", ""), notes
    if find_mount:
        return slurm_layout(groups, *find_mount(fsx_id, region)), notes
    if not region:
        raise HyperPodError("none of the files gives the region, which is part of FSx's DNS name", "pass --region")
    mount_name = files.env.data.get("FSX_MOUNTNAME") if files.env.data.get("FSX_ID") == fsx_id else None
    if not mount_name:
        notes.append(Finding.warning("fsx_mountname is a placeholder", "leave out --offline, or add --from env_vars"))
    return slurm_layout(groups, fsx_dns_name(fsx_id, region), mount_name or PLACEHOLDER_MOUNT_NAME), notes
