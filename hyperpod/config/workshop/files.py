"""The files of AWS's manual flow: recognising them, and checking them against each other."""

import json
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from hyperpod.config.users import parse_shared_users
from hyperpod.errors import Finding, HyperPodError, refuse_errors
from hyperpod.wording import closest, suggestion
from hyperpod.yamlfile.document import Document, check_document, parse_document
from hyperpod.yamlfile.text import read_text, refusal
from hyperpod.yamlfile.tree import Schema

_ASSIGNMENT = re.compile(r"\s*(?:export\s+)?([A-Za-z_]\w*)=(.*)")
_VARIABLE = re.compile(r"\$\{(\w+)\}|\$(\w+)")
_KINDS = (
    "a cluster-config.json, the output of describe-cluster, provisioning_parameters.json, shared_users.txt or env_vars"
)


def object_schema(required: Sequence[str] = (), **properties: Schema) -> Schema:
    return {"type": "object", "required": list(required), "properties": properties}


def _list(items: Schema) -> Schema:
    return {"type": "array", "items": items}


# Only as much shape as reading them needs. botocore's model judges the rest.
_TEXT: Schema = {"type": "string"}
_NUMBER: Schema = {"type": "integer"}
_GROUP = object_schema(
    ["InstanceGroupName", "InstanceType"],
    InstanceGroupName=_TEXT,
    InstanceType=_TEXT,
    InstanceCount=_NUMBER,
    TargetCount=_NUMBER,
    TrainingPlanArn=_TEXT,
    OnStartDeepHealthChecks=_list(_TEXT),
    LifeCycleConfig=object_schema(SourceS3Uri=_TEXT),
    SlurmConfig=object_schema(
        ["NodeType"], NodeType={"enum": ["Controller", "Login", "Compute"]}, PartitionNames=_list(_TEXT)
    ),
    InstanceStorageConfigs=_list(
        object_schema(EbsVolumeConfig=object_schema(), FsxLustreConfig=object_schema(DnsName=_TEXT))
    ),
)
_REQUEST = object_schema(
    ClusterName=_TEXT,
    ClusterArn=_TEXT,
    InstanceGroups={**_list(_GROUP), "minItems": 1},
    VpcConfig=object_schema(Subnets=_list(_TEXT), SecurityGroupIds=_list(_TEXT)),
    Orchestrator=object_schema(),
    Tags=_list(object_schema(["Key", "Value"], Key=_TEXT, Value=_TEXT)),
)
_PARAMETERS = object_schema(
    ["controller_group"],
    controller_group=_TEXT,
    login_group={"type": ["string", "null"]},
    worker_groups=_list(object_schema(["instance_group_name"], instance_group_name=_TEXT, partition_name=_TEXT)),
    fsx_dns_name=_TEXT,
    fsx_mountname=_TEXT,
)


@dataclass(frozen=True)
class ManualFiles:
    request: Document  # always a whole request, even if the file is a bare list of groups
    parameters: Document | None = None
    users: Document | None = None  # entries of the `users` key, by `file:line`
    env: Document = field(default_factory=lambda: Document("", {}))

    @property
    def groups(self) -> list[dict[str, Any]]:
        return list(self.request.data["InstanceGroups"])

    @property
    def managed(self) -> bool:
        return any("SlurmConfig" in group for group in self.groups)


def read_manual_files(paths: Sequence[Path]) -> ManualFiles:
    found: dict[str, Document] = {}
    for path in paths:
        kind, document = _recognise(read_text(path), str(path))
        if kind in found:
            raise HyperPodError(f"{found[kind].source} and {path} are files of the same kind", "give one of them")
        found[kind] = document
    if "request" not in found:
        fix = "add cluster-config.json, or the output of `aws sagemaker describe-cluster`"
        raise HyperPodError("none of the files lists the instance groups", fix)
    findings = [*found["users"].findings] if "users" in found else []
    env = found["env"].data if "env" in found else {}
    for kind, schema in (("request", _REQUEST), ("parameters", _PARAMETERS)):
        if kind in found:
            found[kind] = replace(found[kind], data=_expand(found[kind].data, env))
            findings += check_document(found[kind], schema)
    refuse_errors(findings)
    return ManualFiles(**found)


def _recognise(text: str, source: str) -> tuple[str, Document]:
    lines = [line for line in text.split("\n") if line.strip() and not line.lstrip().startswith("#")]
    if text.lstrip().startswith(("{", "[")) or re.search(r'"(InstanceGroupName|controller_group)"', text):
        return _recognise_json(text, source)
    if any(match and match[1].isupper() for match in map(_ASSIGNMENT.fullmatch, lines)):
        return "env", _env_document(text, source)
    if not lines or any(re.match(r"[^:,;]+[,;\t ]\W*\d+\W*([,;\t ]|$)", line) for line in lines):
        entries, findings = parse_shared_users(text, source)
        if not entries and not findings:
            findings = [Finding.warning("the file has no entries, and adds nothing", where=source)]
        return "users", Document(source, entries, findings=tuple(findings))
    raise refusal("this is no file that we recognise", f"give {_KINDS}", source)


def _recognise_json(text: str, source: str) -> tuple[str, Document]:
    try:
        data = json.loads(text)
    except json.JSONDecodeError as error:
        fix = "look for a missing or extra comma, a comment, or an unquoted value"
        raise refusal(f"this is not valid JSON: {error.msg}", fix, f"{source}:{error.lineno}") from None
    except (RecursionError, ValueError):
        raise refusal("values here are nested too deep or far too long", f"give {_KINDS}", source) from None
    document = replace(parse_document(text, source), data=data)  # JSON is YAML, and that reader knows lines
    if isinstance(data, list):
        lines = {f"InstanceGroups{key}": line for key, line in document.lines.items()}
        return "request", replace(document, data={"InstanceGroups": data}, lines=lines)
    if isinstance(data.get("Orchestrator"), dict) and "Eks" in data["Orchestrator"]:
        fix = "this tool runs Slurm clusters only; `hp init` describes a new one"
        raise refusal("this cluster is orchestrated by EKS", fix, document.where("Orchestrator.Eks"))
    if "InstanceGroups" in data:
        return "request", document
    if {"controller_group", "worker_groups", "workload_manager"} & set(data):
        return "parameters", document
    raise refusal("this JSON has neither `InstanceGroups` nor `controller_group`", f"give {_KINDS}", source)


def _env_document(text: str, source: str) -> Document:
    """As in a shell, the last assignment wins: AWS's script appends to the file on every run."""
    values: dict[str, str] = {}
    lines = {}
    for number, line in enumerate(text.split("\n"), start=1):
        if match := _ASSIGNMENT.fullmatch(line):
            try:
                value = " ".join(shlex.split(match[2].removesuffix(";"), comments=True))
            except ValueError:
                raise refusal(f"the value of {match[1]} has an open quote", "close it", f"{source}:{number}") from None
            values[match[1]], lines[match[1]] = _expand(value, values)[:4096], number
    return Document(source, values, lines)


def _expand(value: Any, env: dict[str, str]) -> Any:
    """AWS's workshop writes its JSON from templates with ${SUBNET_ID} and the like."""
    if isinstance(value, str):
        return _VARIABLE.sub(lambda match: env.get(match[1] or match[2], match[0]), value)
    if isinstance(value, dict):
        return {key: _expand(inner, env) for key, inner in value.items()}
    return [_expand(inner, env) for inner in value] if isinstance(value, list) else value


def named_groups(parameters: Document) -> Iterator[tuple[str, str, str]]:
    """Each group that provisioning_parameters.json names: its key there, its name and its role."""
    for role in ("controller", "login"):
        if name := parameters.data.get(f"{role}_group"):
            yield f"{role}_group", name, role
    for index, entry in enumerate(parameters.data.get("worker_groups", ())):
        yield f"worker_groups[{index}].instance_group_name", entry["instance_group_name"], "worker"


def check_pair(files: ManualFiles) -> Iterator[Finding]:
    """Whether the files describe the same cluster."""
    request, parameters = files.request, files.parameters
    yield from files.users.findings if files.users else ()
    if parameters is None:
        return
    if files.managed:
        message = f"the request has `SlurmConfig`, and AWS refuses that together with {parameters.source}"
        yield Finding.error(message, "use one of the two", request.where("InstanceGroups"))
    names = [group["InstanceGroupName"] for group in files.groups]
    roles: dict[str, str] = {}
    misspelt = set()
    for key, name, role in named_groups(parameters):
        if name not in names:
            misspelt.add(closest(name, names))
            fix = suggestion(name, names, f"its groups are {', '.join(names)}")
            yield Finding.error(f"{request.source} has no group {name!r}", fix, parameters.where(key))
        elif name in roles:
            message = f"{name!r} is listed as a {role} group, and above as a {roles[name]} group, which counts"
            yield Finding.warning(message, "list it once", parameters.where(key))
        roles.setdefault(name, role)
    for index, name in enumerate(names):
        if name not in roles and name not in misspelt:
            message = f"{parameters.source} gives group {name!r} no role"
            yield Finding.error(message, "add it to `worker_groups`", request.where(f"InstanceGroups[{index}]"))
