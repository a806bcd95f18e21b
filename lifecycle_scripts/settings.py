"""`node_settings.json`, what the cluster file asks of the nodes, and `status.json`, what came of it. No secrets."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple

from hyperpod import names
from hyperpod.files import read_file

from .host import ensure_file

INSTALLED = Path(names.INSTALLED)
SETTINGS_FILE = "node_settings.json"
MOUNT = Path(names.MOUNT)
STATUS_FILE = INSTALLED / "status.json"


class User(NamedTuple):
    name: str
    uid: int
    home: str
    public_keys: list[str]


class Hook(NamedTuple):
    name: str
    file: str
    roles: list[str]
    timeout_seconds: int


class Ldap(NamedTuple):
    uri: str
    search_base: str
    bind_dn: str
    bind_secret: str  # an ARN
    schema: str
    allow_groups: dict[str, list[str]]
    certificate: str = ""  # one of the files; without it, the public authorities


class Settings(NamedTuple):
    version: int
    cluster: str
    region: str
    managed: bool  # HyperPod itself has set up Slurm and FSx
    groups: dict[str, str]  # name: role
    source: str  # s3://bucket/prefix of these files
    files: dict[str, str]  # path: SHA-256
    revisions: dict[str, str]  # by role, of all but the users
    users_revision: str
    data_bucket: str
    fsx_source: str
    fsx_is_ours: bool
    shared_folders: list[str]
    database_endpoint: str
    database_secret: str
    idle_minutes: int | None
    users: list[User]
    hooks: list[Hook]
    ldap: Ldap | None


def load_settings(folder: Path = INSTALLED) -> Settings:
    data = json.loads((folder / SETTINGS_FILE).read_bytes())
    data["users"] = [User(**user) for user in data["users"]]
    data["hooks"] = [Hook(**hook) for hook in data["hooks"]]
    data["ldap"] = data["ldap"] and Ldap(**data["ldap"])
    return Settings(**data)


@dataclass
class Report:
    version: int = 1
    role: str = ""
    group: str = ""
    revision: str = ""
    users_revision: str = ""
    failed_step: str = ""
    lacks: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    container_storage: str = ""
    hooks: list[str] = field(default_factory=list)  # the SHA-256 of each that has succeeded here
    shared_since: dict[str, float] = field(default_factory=dict)  # when each shared folder was made
    seconds: dict[str, float] = field(default_factory=dict)

    @classmethod
    def load(cls) -> "Report":
        return cls(**json.loads(read_file(STATUS_FILE) or "{}"))

    def save(self) -> None:
        ensure_file(STATUS_FILE, json.dumps(asdict(self), indent=2) + "\n")
