"""From a cluster file's data to the model: defaults, and the files that it names."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from hyperpod.config.model import Cluster, Fsx, Group, Hook, Ldap, Limits, Link, Network, User
from hyperpod.config.users import default_uid
from hyperpod.errors import Finding, FindingsError
from hyperpod.names import MOUNT
from hyperpod.yamlfile.text import read_text

HEALTH_CHECKS = {"stress": "InstanceStress", "connectivity": "InstanceConnectivity"}
_DEFAULT_THROUGHPUT = {"PERSISTENT_2": 250, "PERSISTENT_1": 200, "SCRATCH_2": None}
_PUBLIC_KEY = re.compile(r"(ssh-(rsa|ed25519)|ecdsa-sha2-\S+|sk-\S+) AAAA[A-Za-z0-9+/]{20,}={0,2}( .*)?")

Data = Mapping[str, Any]


def api_partition(name: str) -> str:
    """The API takes no dots or underscores, so ml.g5.xlarge becomes ml-g5-xlarge."""
    return re.sub(r"[._]", "-", name).rstrip("-")


def beside(folder: Path, path: str) -> Path:
    return folder / os.path.expanduser(path)


def build_cluster(data: Data, folder: Path) -> tuple[Cluster, list[Finding]]:
    """`data` holds only what the schema accepted: a required value may be missing, and is then left empty."""
    findings: list[Finding] = []
    cluster = Cluster(
        name=data.get("name", ""),
        region=data.get("region", ""),
        groups=tuple(_group(group, data.get("setup") == "managed") for group in data.get("groups", ())),
        network=Network(**data.get("network", {})),
        fsx=_fsx(data.get("fsx", {})),
        users=tuple(_user(user, f"users[{i}]", folder, findings) for i, user in enumerate(data.get("users", ()))),
        hooks=tuple(_hook(hook, folder) for hook in data.get("hooks", ())),
        ldap=_ldap(data["ldap"], folder) if "ldap" in data else None,
        limits=Limits(**data.get("limits", {})),
        **{key: data[key] for key in ("zone", "accounting", "setup", "node_recovery", "tags") if key in data},
    )
    return cluster, [*findings, *_missing_files(cluster, folder)]


def _group(data: Data, managed: bool) -> Group:
    values: dict[str, Any] = {"name": "", "role": "", "type": "", **data}
    if values["role"] == "worker":
        partition = values.get("partition", values["type"])
        values["partition"] = api_partition(partition) if managed else partition
    checks = (HEALTH_CHECKS.get(check, check) for check in values.get("health_checks", ()) if check)
    values["health_checks"] = tuple(dict.fromkeys(checks))
    return Group(**values)


def _fsx(data: Data) -> Fsx:
    values: dict[str, Any] = {"throughput": _DEFAULT_THROUGHPUT[data.get("deployment", Fsx.deployment)], **data}
    if "links" in data or "id" in data:
        values["links"] = tuple(map(_link, data.get("links", ())))
    return Fsx(**values)


def _link(data: Data) -> Link:
    path, s3 = data.get("path", ""), data.get("s3")
    # An `rm` on the cluster must not reach someone's own bucket unless they ask for that.
    return Link(path.rstrip("/") or path[:1], s3 and s3.rstrip("/") + "/", data.get("export", s3 is None))


def _user(entry: Data | str, where: str, folder: Path, findings: list[Finding]) -> User:
    data: Data = {"name": entry} if isinstance(entry, str) else entry
    name, keys = data.get("name", ""), []
    for index, given in enumerate(data.get("public_keys", ())):
        try:
            keys += _public_keys(given, folder) if given else []
        except ValueError as error:
            fix = "give the one line of a .pub file, or that file's path"
            findings.append(Finding.error(f"a key of {name!r} {error}", fix, f"{where}.public_keys[{index}]"))
    home = data.get("home", f"{MOUNT}/{name}").rstrip("/")
    return User(name, data.get("uid") or default_uid(name), home, tuple(dict.fromkeys(keys)))


def _public_keys(given: str, folder: Path) -> list[str]:
    text, origin = given, ""
    if "PRIVATE KEY" not in given and not re.match(r"(ssh|ecdsa|sk)-\S+\s|AAAA", given):
        try:
            text, origin = read_text(beside(folder, given)), f" (in {given})"
        except FindingsError as error:
            raise ValueError(f"should be in the file {given[:70]!r}: {error.findings[0].message}") from None
    if "PRIVATE KEY" in text:
        raise ValueError(f"is a private key{origin}, which must never leave its owner's machine")
    keys = [" ".join(line.split()) for line in text.split("\n") if line.strip() and not line.startswith("#")]
    if not keys or not all(map(_PUBLIC_KEY.fullmatch, keys)):
        raise ValueError(f"is not an OpenSSH public key{origin}")
    return keys


def _hook(entry: Data | str, folder: Path) -> Hook:
    values: dict[str, Any] = {"path": entry} if isinstance(entry, str) else dict(entry)
    values["path"] = beside(folder, values.get("path", "")).absolute()
    values["roles"] = tuple(values.get("roles", Hook.roles))
    return Hook(**values)


def _ldap(data: Data, folder: Path) -> Ldap:
    values: dict[str, Any] = {"uri": "", "search_base": "", "bind_dn": "", "bind_secret": "", **data}
    if "ca_certificate" in data:
        values["ca_certificate"] = beside(folder, data["ca_certificate"]).absolute()
    values["allow_groups"] = {role: tuple(groups) for role, groups in data.get("allow_groups", {}).items()}
    return Ldap(**values)


def _missing_files(cluster: Cluster, folder: Path) -> Iterator[Finding]:
    relative = "paths start from the cluster file's folder"
    for index, hook in enumerate(cluster.hooks):
        if hook.path != folder.absolute() and not (os.path.isfile(hook.path) and os.access(hook.path, os.R_OK)):
            yield Finding.error(f"there is no readable script {hook.path}", relative, f"hooks[{index}].path")
    if cluster.ldap and (path := cluster.ldap.ca_certificate):
        try:
            text = read_text(path)
        except FindingsError as error:
            message = f"{path} must be a PEM certificate: {error.findings[0].message}"
            yield Finding.error(message, relative, "ldap.ca_certificate")
            return
        if "-----BEGIN CERTIFICATE-----" not in text or "PRIVATE KEY" in text:
            message = f"{path} must hold a PEM certificate and no private key"
            yield Finding.error(message, "extract one with `openssl x509 -in FILE -out ca.pem`", "ldap.ca_certificate")
