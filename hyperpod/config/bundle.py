"""What the nodes fetch from the scripts bucket."""

import hashlib
import json
import re
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from typing import Any, get_args

from hyperpod import portable
from hyperpod.config.model import Cluster, Deployed, Hook, Role
from hyperpod.names import SCRIPTS_PREFIX
from hyperpod.yamlfile.text import read_text

LDAP_CERTIFICATE = "ldap-ca.pem"
ALWAYS_SHARED = ("/images", "/results")  # `hp image` and jobs write there, linked or not


def bundle(cluster: Cluster) -> dict[str, bytes]:
    """Every file that is known before anything is deployed, by its path under the scripts' prefix, in Unix form."""
    scripts = Path(str(files("hyperpod.lifecycle_scripts")))
    found = {"on_create.sh": read_text(scripts / "on_create.sh").encode(), **portable.sources()}
    for path in sorted([*scripts.glob("*.py"), *scripts.glob("steps/*.py")]):
        found[f"lifecycle_scripts/{path.relative_to(scripts).as_posix()}"] = read_text(path).encode()
    for number, hook in enumerate(cluster.hooks):
        found[_hook_file(number, hook)] = read_text(hook.path).encode()
    if cluster.ldap and cluster.ldap.ca_certificate:
        found[LDAP_CERTIFICATE] = read_text(cluster.ldap.ca_certificate).encode()
    return found


def node_settings(cluster: Cluster, deployed: Deployed) -> dict[str, Any]:
    """The contents of node_settings.json; lifecycle_scripts/settings.py reads it."""
    return {
        **_common_settings(cluster),
        "version": 1,
        "groups": {group.name: group.role for group in sorted(cluster.groups, key=lambda group: group.name)},
        "source": f"s3://{deployed.scripts_bucket}/{SCRIPTS_PREFIX}",
        "files": _digests(cluster),
        "revisions": revisions(cluster),
        "users_revision": users_revision(cluster),
        "data_bucket": deployed.data_bucket,
        "fsx_source": f"{deployed.fsx_dns_name}@tcp:/{deployed.fsx_mount_name}",
        "database_endpoint": deployed.database_endpoint,
        "database_secret": deployed.database_secret,
        "users": [asdict(user) for user in cluster.users],
        "hooks": [
            {
                "name": hook.path.name,
                "file": _hook_file(number, hook),
                "roles": list(hook.roles),
                "timeout_seconds": hook.timeout_seconds,
            }
            for number, hook in enumerate(cluster.hooks)
        ],
        "fsx_is_ours": cluster.fsx.id is None,
        "shared_folders": _shared_folders(cluster),
        "idle_minutes": cluster.limits.idle_minutes,
    }


def revisions(cluster: Cluster) -> dict[str, str]:
    """For each role, a digest of all that its nodes are set up from, except the users."""
    digests = _digests(cluster)
    scripts = {name: digest for name, digest in digests.items() if not name.startswith("hooks/")}

    def own(role: str) -> list[Any]:
        hooks = [digests[_hook_file(number, hook)] for number, hook in enumerate(cluster.hooks) if role in hook.roles]
        return [hooks, cluster.limits.idle_minutes, cluster.accounting] if role == "controller" else [hooks]

    return {role: _revision([[_common_settings(cluster), scripts], own(role)]) for role in get_args(Role)}


def users_revision(cluster: Cluster) -> str:
    """A digest of what every `up` brings to the running nodes: the users, and the folders that they share."""
    users = [asdict(user) for user in sorted(cluster.users, key=lambda user: user.name)]
    return _revision([users, _shared_folders(cluster)])


def _common_settings(cluster: Cluster) -> dict[str, Any]:
    ldap = cluster.ldap and {
        **{key: getattr(cluster.ldap, key) for key in ("uri", "search_base", "bind_dn", "bind_secret", "schema")},
        "certificate": LDAP_CERTIFICATE if cluster.ldap.ca_certificate else "",
        "allow_groups": {role: list(groups) for role, groups in cluster.ldap.allow_groups.items()},
    }
    return {"cluster": cluster.name, "region": cluster.region, "managed": cluster.setup == "managed", "ldap": ldap}


def _shared_folders(cluster: Cluster) -> list[str]:
    return sorted({*ALWAYS_SHARED, *(link.path for link in cluster.fsx.links)})


def _hook_file(number: int, hook: Hook) -> str:
    """Numbered, since two hooks may share a name, and plain, since it becomes an S3 key."""
    return f"hooks/{number + 1:02}-{re.sub('[^A-Za-z0-9.-]', '_', hook.path.name)}"


def _digests(cluster: Cluster) -> dict[str, str]:
    return {name: hashlib.sha256(data).hexdigest() for name, data in bundle(cluster).items()}


def _revision(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]
