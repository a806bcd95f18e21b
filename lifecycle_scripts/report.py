"""`status.json`: what the last set-up did and found, for `hp` to read."""

import json
from dataclasses import asdict, dataclass, field

from hyperpod.files import read_file

from .host import ensure_file
from .settings import INSTALLED

STATUS_FILE = INSTALLED / "status.json"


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
