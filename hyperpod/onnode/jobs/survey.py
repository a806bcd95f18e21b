"""What a submission is planned against. The laptop keeps a copy, and learns from its digest when that is stale."""

from __future__ import annotations

import json
import os
import zlib
from pathlib import Path
from typing import Any

from hyperpod.onnode.folders import SHARED, SlurmError, can_create, secrets_folder, shared_home, slurm
from hyperpod.onnode.jobs import secrets
from hyperpod.portable.slurm import SINFO, parse_nodes, parse_partitions

RESOURCES = Path("/opt/ml/config/resource_config.json")


def survey() -> dict[str, Any]:
    groups = _instance_groups()
    output = slurm(*SINFO)
    partitions = parse_partitions(output)
    # Busy or idle makes no difference to a plan, and would make every copy stale.
    nodes = [node._replace(state="idle", reason="") if node.usable else node for node in parse_nodes(output)]
    results = SHARED / "results" if can_create(SHARED / "results") else shared_home() / "results"
    facts = {
        "nodes": nodes,
        "partitions": {name.rstrip("*"): partitions[name] for name in sorted(partitions)},
        "default_partition": next((name[:-1] for name in partitions if name.endswith("*")), None),
        "instance_types": {
            "ip-" + str(instance.get("CustomerIpAddress")).replace(".", "-"): group["InstanceType"]
            for group in groups
            for instance in group.get("Instances") or ()
        },
        "home": str(shared_home()),
        "results": str(results),
        "shared": str(SHARED if SHARED.is_dir() else shared_home()),
        "secrets_folder": str(secrets_folder().resolve()),
        "secrets": secrets.names(),
    }
    return {**facts, "digest": zlib.crc32(json.dumps(facts).encode())}


def _instance_groups() -> list[dict[str, Any]]:
    if not RESOURCES.exists():
        return []
    try:
        # AWS does not say who may read this file, and its own instructions use sudo.
        text = RESOURCES.read_text() if os.access(RESOURCES, os.R_OK) else slurm("sudo", "-n", "cat", str(RESOURCES))
        return list(json.loads(text).get("InstanceGroups") or ())
    except (SlurmError, ValueError):
        return []
