"""What the services share."""

import logging
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from hyperpod.names import CLUSTER_TAG
from hyperpod.sandbox.cloud.calls import Call, Json
from hyperpod.sandbox.cloud.faults import Faults
from hyperpod.sandbox.cloud.mock import backend
from hyperpod.sandbox.lustre import Links
from hyperpod.sandbox.nodes.fleet import Fleet
from hyperpod.sandbox.nodes.spec import Node

SHORTEST_STATE = 0.15  # seconds; long enough to find out a client that does not wait

log = logging.getLogger("cloud")


class NodeKey(NamedTuple):
    """Credentials that were handed to nodes."""

    secret: str
    token: str
    role: str
    cluster: str


@dataclass(eq=False)
class Instance:
    node: Node
    interface: str  # empty outside a VPC
    booted: bool
    status: str = "Pending"
    message: str = ""
    launched: float = field(default_factory=time.time)


@dataclass(eq=False)
class Cluster:
    name: str
    arn: str
    settings: Json  # VpcConfig, NodeRecovery and the like
    groups: dict[str, Json]  # as in the last request
    tags: dict[str, str]
    former_groups: dict[str, Json] = field(default_factory=dict)  # before the last update, whose nodes may be leaving
    status: str = "Creating"
    failure: str = ""
    instances: list[Instance] = field(default_factory=list)
    created: float = field(default_factory=time.time)
    work: threading.Lock = field(default_factory=threading.Lock)  # one change to its nodes at a time

    @property
    def id(self) -> str:
        return self.arn.rpartition("/")[2]

    @property
    def region(self) -> str:
        return self.arn.split(":")[3]

    def group(self, name: str) -> Json:
        return self.groups.get(name) or self.former_groups[name]

    def members(self, group: str) -> list[Instance]:
        return [instance for instance in self.instances if instance.node.group == group]

    def network(self, group: Json) -> Json | None:
        return group.get("OverrideVpcConfig") or self.settings.get("VpcConfig")


class Cloud:
    def __init__(self, folder: Path, port: int) -> None:
        self.folder, self.port = folder, port
        self.lock = threading.RLock()  # over moto, which is not thread-safe, and over every record here
        self.fleet = Fleet(folder, port)
        self.links: dict[str, Links] = {}  # for each file system, so that each can have its own lag
        self.faults = Faults(self._subjects)
        self.clusters: dict[str, Cluster] = {}  # by id
        self.file_systems: dict[str, Json] = {}
        self.associations: dict[str, Json] = {}
        self.node_keys: dict[str, NodeKey] = {}
        self.owners: dict[str, str] = {}  # the name of the cluster that an id or a bucket belongs to
        self.notes: list[str] = []

    @cached_property
    def s3_client(self) -> Any:
        import botocore.session
        from botocore.config import Config

        endpoint = f"http://127.0.0.1:{self.port}"
        keys: dict[str, Any] = {"aws_access_key_id": "fsx", "aws_secret_access_key": "fsx"}
        config = Config(proxies={})
        return botocore.session.Session().create_client("s3", "us-east-1", endpoint_url=endpoint, config=config, **keys)

    def booted_node(self, cluster_id: str, group: str, instance_id: str) -> bool:
        members = cluster.members(group) if (cluster := self.clusters.get(cluster_id)) else []
        return any(m.node.instance_id == instance_id and m.booted and m.status == "Running" for m in members)

    def note(self, text: str) -> None:
        """Own up to a way in which this rehearsal falls short of the real thing."""
        if text not in self.notes:
            self.notes.append(text)
            log.warning(text)

    def later(self, work: Callable[..., None], *arguments: Any) -> None:
        threading.Thread(target=work, args=arguments, daemon=True).start()

    def stay(self, state: str, about: Call | str) -> None:
        """Spend time in a passing state. Call it without the lock."""
        time.sleep(SHORTEST_STATE)
        self.faults.pause(state, about)

    def _subjects(self, call: Call) -> set[str]:
        """The scopes that a call falls in: its caller, every name in it, and the clusters that own what it names."""
        if call.service == "s3" and call.params:
            words = {call.params["Bucket"]}
        else:
            words = set(re.findall(r"[\w.-]+", unquote(call.uri + " " + call.body.decode(errors="replace"))))
        owners = {self.owners.get(word) for word in words}
        if call.service == "ec2":
            with self.lock:
                tags = backend("ec2", call.region).tags
                owners |= {tags[word].get(CLUSTER_TAG) for word in words if word in tags}
        if key := self.node_keys.get(call.caller):
            owners.add(key.cluster)
        return {call.caller, *words, *filter(None, owners)}


class Service:
    """A method for each operation, run under the cloud's lock. Returning None passes the call on to moto."""

    def __init__(self, cloud: Cloud) -> None:
        self.cloud = cloud
