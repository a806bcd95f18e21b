"""Check a cluster file and make a Cluster of it."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from hyperpod.config.build import api_partition, beside, build_cluster
from hyperpod.config.identity import read_cluster_document
from hyperpod.config.model import Cluster
from hyperpod.config.rules import RULES
from hyperpod.config.users import parse_shared_users
from hyperpod.errors import Finding, FindingsError
from hyperpod.yamlfile.document import Document, in_file_order, parse_document
from hyperpod.yamlfile.schema import schema_problems
from hyperpod.yamlfile.text import read_text
from hyperpod.yamlfile.tree import Key, Schema

SCHEMA_FILE = Path(__file__).with_name("cluster.schema.json")

Checked = tuple[Cluster | None, list[Finding]]


@cache
def cluster_schema() -> Schema:
    return dict(json.loads(SCHEMA_FILE.read_bytes()))


def load_cluster(path: Path) -> Cluster:
    return _or_raise(check_file(path))


def parse_cluster(data: Mapping[str, Any], folder: Path = Path()) -> Cluster:
    """The same from Python values, for programs of one's own. Paths in it start from `folder`."""
    return _or_raise(check_data(data, folder))


def check_data(data: Mapping[str, Any], folder: Path) -> Checked:
    """With no lines to point to, findings name keys."""
    return _check(Document("", json.loads(json.dumps(data, default=str))), folder)


def check_file(path: Path) -> Checked:
    """The cluster, unless there are errors, and every error and warning in the file's order."""
    try:
        return _check(read_cluster_document(Path(path), cluster_schema()), Path(path).parent)
    except FindingsError as error:
        return None, error.findings


def check_text(text: str, source: str, folder: Path) -> Checked:
    """The same for a file that is not written yet."""
    return _check(parse_document(text, source, cluster_schema()), folder)


def moved(finding: Finding, places: Mapping[str, str]) -> Finding | None:
    """A finding about a list entry such as users[3], at the `file:line` from which that entry came."""
    entry = finding.where.partition(".")[0]
    if entry not in places:
        return None
    return finding._replace(message=finding.message.removeprefix(f"{entry}."), where=places[entry])


def _or_raise(checked: Checked) -> Cluster:
    cluster, findings = checked
    if cluster is None:
        raise FindingsError(findings)
    return cluster


def _check(document: Document, folder: Path) -> Checked:
    data, user_lines, findings = _with_users_file(document, folder)
    problems = schema_problems(data, cluster_schema())
    accepted = _without(data, {problem.key for problem in problems}, ()) or {}
    cluster, found = build_cluster(accepted, folder)
    found += [finding for rule in RULES for finding in rule(cluster)]
    found += [*_existing_resources(data), *_renamed_partitions(accepted)]
    for finding in [*(problem.finding for problem in problems), *found]:
        findings.append(moved(finding, user_lines) or (document.locate(finding) if document.source else finding))
    findings = in_file_order([*document.findings, *findings])
    if any(finding.level == "error" for finding in findings):
        return None, findings
    return replace(cluster, users=tuple(dict.fromkeys(cluster.users))), findings


def _with_users_file(document: Document, folder: Path) -> tuple[Any, dict[str, str], list[Finding]]:
    """The data with a shared_users.txt written inline, and the `file:line` of each `users[N]`."""
    data = document.data
    if not isinstance(data, dict) or not isinstance(data.get("users"), str) or not data["users"]:
        return data, {}, []
    path = beside(folder, data["users"])
    try:
        entries, findings = parse_shared_users(read_text(path), str(path))
    except FindingsError as error:
        message = f"`users` names the file {path}: {error.findings[0].message}"
        fix = "give a list, or the path of a UTF-8 shared_users.txt from the cluster file's folder"
        entries, findings = {}, [Finding.error(message, fix, document.where("users"))]
    places = {f"users[{index}]": place for index, place in enumerate(entries)}
    return {**data, "users": list(entries.values())}, places, findings


def _without(value: Any, rejected: set[Key], key: Key) -> Any:
    """The value less what the schema rejected. A rejected list entry stays, empty, so that the rest keep their keys."""
    if key in rejected:
        return {}
    if isinstance(value, dict):
        return {k: _without(inner, rejected, (*key, k)) for k, inner in value.items() if (*key, k) not in rejected}
    if isinstance(value, list):
        return [_without(inner, rejected, (*key, index)) for index, inner in enumerate(value)]
    return value


def _existing_resources(data: Any) -> Iterator[Finding]:
    """These rules are about which keys are written, which the model no longer tells."""
    network, fsx = (data.get(key) if isinstance(data, dict) else None for key in ("network", "fsx"))
    network, fsx = (value if isinstance(value, dict) else {} for value in (network, fsx))
    for key, other in (("subnet", "security_group"), ("security_group", "subnet")):
        if key in network and other not in network:
            yield Finding.error(f"an existing {key} needs its {other}", f"add `{other}:` beside it", f"network.{key}")
    if "subnet" in network and "cidr" in network:
        yield Finding.error("`cidr` is for a new VPC, and `subnet` names an existing one", "keep one", "network.cidr")
    if "id" in fsx and "subnet" not in network:
        message = f"a new VPC cannot reach the existing file system {fsx['id']}"
        yield Finding.error(message, "give `network.subnet` and `network.security_group` of its VPC", "fsx.id")
    for key in ("size_gib", "deployment", "throughput"):
        if "id" in fsx and key in fsx:
            message = f"`{key}` is for a new file system, and `id` names an existing one"
            yield Finding.error(message, "keep one", f"fsx.{key}")


def _renamed_partitions(data: Mapping[str, Any]) -> Iterator[Finding]:
    for index, group in enumerate(data.get("groups", ()) if data.get("setup") == "managed" else ()):
        if (given := group.get("partition")) and (name := api_partition(given)) != given:
            message = f"with `setup: managed`, partition {given!r} is called {name!r}: the API takes only hyphens"
            yield Finding.warning(message, f"write `partition: {name}`", f"groups[{index}].partition")
