"""A checked cluster file, as frozen values with every default filled in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from hyperpod.names import LINKS_PREFIX

Role = Literal["controller", "login", "worker"]


@dataclass(frozen=True)
class Group:
    name: str
    role: Role
    type: str
    count: int = 1
    disk_gb: int | None = None
    threads_per_core: int | None = None
    partition: str | None = None  # always set for workers
    training_plan: str | None = None
    health_checks: tuple[Literal["InstanceStress", "InstanceConnectivity"], ...] = ()


@dataclass(frozen=True)
class Link:
    path: str  # from the file system's root: /dataset is /fsx/dataset on a node
    s3: str | None = None  # the user's own s3://bucket/prefix/; None is the cluster's data bucket
    export: bool = True

    def url(self, data_bucket: str) -> str:
        return self.s3 or f"s3://{data_bucket}/{LINKS_PREFIX}{self.path.rstrip('/')}/"


@dataclass(frozen=True)
class Fsx:
    id: str | None = None  # an existing file system, which has no links of ours unless the file names some
    size_gib: int = 1200
    deployment: str = "PERSISTENT_2"
    throughput: int | None = 250  # None on scratch file systems
    links: tuple[Link, ...] = (Link("/dataset"), Link("/results"))


@dataclass(frozen=True)
class Network:
    cidr: str = "10.0.0.0/16"
    subnet: str | None = None  # an existing subnet, given together with its security group
    security_group: str | None = None


@dataclass(frozen=True)
class User:
    name: str
    uid: int
    home: str
    public_keys: tuple[str, ...] = ()


@dataclass(frozen=True)
class Hook:
    path: Path
    roles: tuple[Role, ...] = ("controller", "login", "worker")
    timeout_seconds: int = 600


@dataclass(frozen=True)
class Ldap:
    uri: str
    search_base: str
    bind_dn: str
    bind_secret: str  # the ARN of a Secrets Manager secret
    schema: Literal["ad", "rfc2307", "rfc2307bis"] = "rfc2307"
    ca_certificate: Path | None = None
    allow_groups: Mapping[Role, tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Limits:
    usd_per_hour: float | None = None
    idle_minutes: int | None = None


@dataclass(frozen=True)
class Cluster:
    name: str
    region: str
    groups: tuple[Group, ...]
    zone: str | None = None  # a name (us-west-2a) or an id (usw2-az4)
    network: Network = Network()
    fsx: Fsx = Fsx()
    users: tuple[User, ...] = ()
    hooks: tuple[Hook, ...] = ()
    ldap: Ldap | None = None
    accounting: Literal["local", "rds"] = "local"
    setup: Literal["scripts", "managed"] = "scripts"
    node_recovery: bool = True
    limits: Limits = Limits()
    tags: Mapping[str, str] = field(default_factory=dict)

    @property
    def controller(self) -> Group:
        return next(group for group in self.groups if group.role == "controller")

    @property
    def workers(self) -> tuple[Group, ...]:
        return tuple(group for group in self.groups if group.role == "worker")


@dataclass(frozen=True)
class Deployed:
    """What AWS chose when the stack was made: the rest of what it takes to render a request."""

    vpc_id: str
    subnet_id: str
    public_subnet_id: str  # empty on an existing network
    security_group: str
    fsx_id: str
    fsx_dns_name: str
    fsx_mount_name: str
    controller_role: str  # an ARN
    node_role: str  # an ARN, for every other group
    scripts_bucket: str
    data_bucket: str
    database_endpoint: str = ""  # host:port, with `accounting: rds`
    database_secret: str = ""  # the ARN of its managed password
