"""A cluster file's whole life, played in a private sandbox with the same commands that a person would type."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from hyperpod.config.identity import read_cluster_document
from hyperpod.config.load import cluster_schema, load_cluster
from hyperpod.config.model import Cluster
from hyperpod.errors import HyperPodError, Say
from hyperpod.sandbox.control import Sandbox
from hyperpod.sandbox.nodes.machine import why_not
from hyperpod.stack.project import project_files

# What exists only in the user's own account, and so is left out of the rehearsal.
_REAL = ("zone", "network.subnet", "network.security_group", "fsx.id", "limits.usd_per_hour")
_HP = (sys.executable, "-P", "-c", "from hyperpod.cli.main import main; main()")


class Stage(NamedTuple):
    name: str
    seconds: float


def portable(data: dict[str, Any], cluster: Cluster) -> tuple[dict[str, Any], list[str]]:
    """The file as it can be rehearsed from another folder, and the keys that had to go."""
    data, dropped = deepcopy(data), []
    for key in _REAL:
        parent, _, last = key.rpartition(".")
        if (data.get(parent, {}) if parent else data).pop(last, None):
            dropped.append(key)
    dropped += ["training_plan" for group in data["groups"] if group.pop("training_plan", None)][:1]
    if cluster.fsx.id:
        data["fsx"].setdefault("links", [])
    data["users"] = [asdict(user) for user in cluster.users]
    data["hooks"] = [asdict(hook) for hook in cluster.hooks]
    if cluster.ldap and cluster.ldap.ca_certificate:
        data["ldap"]["ca_certificate"] = cluster.ldap.ca_certificate
    return data, dropped


def _furnish(sandbox: Sandbox, data: dict[str, Any], cluster: Cluster) -> None:
    """Make empty stand-ins for the buckets and the secret that the file names."""
    buckets = {link.s3.split("/")[2] for link in cluster.fsx.links if link.s3}
    if not (buckets or cluster.ldap):
        return
    import boto3

    def client(service: Any) -> Any:
        return boto3.Session("sandbox", "sandbox").client(service, cluster.region, endpoint_url=sandbox.url)

    for bucket in buckets:
        where = {"CreateBucketConfiguration": {"LocationConstraint": cluster.region}}
        client("s3").create_bucket(Bucket=bucket, **({} if cluster.region == "us-east-1" else where))
        client("s3").put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    if cluster.ldap:
        data["ldap"]["bind_secret"] = client("secretsmanager").create_secret(Name="ldap", SecretString="rehearsal")[
            "ARN"
        ]


def _commands(cluster: Cluster) -> dict[str, list[str]]:
    if why_not():  # with no nodes there is nothing to log in to, and nothing to save
        return {
            "pulumi up": ["pulumi", "up", "--yes", "--skip-preview", "--suppress-outputs"],
            "hp status": [*_HP, "status"],
            "hp down": [*_HP, "down", "--yes", "--discard-data"],
        }
    command = ["srun", "hostname"] if any(group.count for group in cluster.workers) else ["sinfo"]
    return {
        "hp up": [*_HP, "up", "--yes"],
        "hp status": [*_HP, "status"],
        f"hp ssh -- {' '.join(command)}": [*_HP, "ssh", "--", *command],
        "hp down": [*_HP, "down", "--yes"],
    }


def rehearse(file: Path, say: Say) -> Iterator[Stage]:
    """Yield each stage as it ends. Nothing is written beside the file, and nothing is left running."""
    cluster = load_cluster(file)
    data, dropped = portable(read_cluster_document(file, cluster_schema()).data, cluster)
    if dropped:
        say(f"Left out, since only your own account can answer for them: {', '.join(dropped)}")
    start = time.monotonic()
    with Sandbox.temporary(say) as sandbox:
        _furnish(sandbox, data, cluster)
        folder = sandbox.folder / "rehearsal"
        folder.mkdir()
        (folder / "cluster.yaml").write_text(json.dumps(data, default=str, ensure_ascii=False, indent=1), "utf-8")
        for name, text in project_files(folder / "cluster.yaml").items():
            (folder / name).write_text(text)
        yield Stage("start a sandbox", time.monotonic() - start)
        told: list[str] = []
        for name, argv in _commands(cluster).items():
            say(f"\n$ {name}")
            start = time.monotonic()
            run = subprocess.run(
                argv, cwd=folder, env=sandbox.environment(), stdin=subprocess.DEVNULL, stdout=sys.stderr
            )
            notes = sandbox.control("notes")
            for note in notes[len(told) :]:
                say(f"sandbox: {note}")
            told = notes
            if run.returncode:
                raise HyperPodError(f"the rehearsal failed at `{name}`; nothing was spent", "see the cause above")
            yield Stage(name, time.monotonic() - start)
