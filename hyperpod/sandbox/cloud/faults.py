"""Switches that make the local AWS slow, or make it fail."""

import threading
import time
from collections.abc import Callable, Collection
from fnmatch import fnmatchcase
from typing import Any

from hyperpod.sandbox.cloud.calls import Call, Json

# What each switch takes: a type, a list of one, or a mapping to one. docs/faults.md says what they do.
SWITCHES: dict[str, Any] = {
    "hold": [str],
    "slow": {str: float | int},
    "throttle": {str: float | int},
    "lose_reply": {str: float | int},
    "fail": {str: str},
    "deny": [str],
    "fail_create": str,
    "fail_update": str,
    "fail_fsx": str,
    "misconfigure_links": str,
    "link_lag": float | int,
    "link_stuck": [str],
    "no_export_metric": bool,
    "quotas": {str: float | int | None},
    "prices": {str: float | int | None},
    "lingering_interfaces": float | int,
    "foreign_interface": bool,
    "zones_without_gpus": [str],
    "training_plans": {str: dict},
    "boot_nodes": int,
    "ssm_not_connected": bool,
}

FAILURES = {
    "capacity": "We currently do not have sufficient capacity to launch new instances. Please try again.",
    "efa": "EFA health checks did not run successfully. Ensure that your VPC and security groups are properly "
    "configured before attempting to create a new cluster.",
    "no_logs": "Lifecycle scripts did not run successfully. Ensure the scripts exist in provided S3 path, are "
    "accessible, and run without errors. Please see CloudWatch logs for lifecycle script execution details.",
    "timeout": "Lifecycle scripts execution timed out.",
}

About = Call | str  # a call, or the name of a cluster


class Faults:
    def __init__(self, subjects: Callable[[Call], Collection[str]]) -> None:
        self._subjects = subjects
        self._scopes: dict[str, Json] = {}  # "" applies to everything
        self._changed = threading.Condition()
        self._owed: dict[tuple[str, str], float] = {}
        self.held: list[Json] = []

    def set(self, switches: Any) -> None:
        if not isinstance(switches, dict):
            raise ValueError("switches come as a JSON object")
        scope, reset = switches.pop("scope", None) or "", switches.pop("reset", False)
        for name, value in switches.items():
            _check(name, value)
        with self._changed:
            merged = ({} if reset else self._scopes.get(scope, {})) | switches
            scopes = self._scopes | {scope: {name: value for name, value in merged.items() if value is not None}}
            self._scopes = {name: values for name, values in scopes.items() if values}
            self._changed.notify_all()

    def _find(self, switch: str, about: About) -> tuple[str, Any]:
        """The scope and the value; a switch of a narrow scope hides the general one."""
        having = {scope: values[switch] for scope, values in self._scopes.items() if switch in values}
        if having.keys() - {""}:
            for scope in (having.keys() - {""}) & ({about} if isinstance(about, str) else {*self._subjects(about)}):
                return scope, having[scope]
        return "", having.get("")

    def get(self, switch: str, about: About) -> Any:
        return self._find(switch, about)[1]

    def matches(self, switch: str, name: str, about: About) -> list[str]:
        return [pattern for pattern in self.get(switch, about) or () if fnmatchcase(name, pattern)]

    def strikes(self, switch: str, call: Call) -> bool:
        """Use up one of a counted fault. A share is dealt out evenly, so a test can rely on it."""
        for pattern in self.matches(switch, call.operation, call):
            counts = self.get(switch, call) or {}
            with self._changed:
                count = counts.get(pattern, 0)
                if 0 < count < 1:
                    owed = self._owed[switch, pattern] = self._owed.get((switch, pattern), 0) % 1 + count
                    return bool(owed >= 1)
                if count:
                    counts[pattern] -= 1
                    return True
        return False

    def pause(self, point: str, about: About) -> None:
        for pattern in self.matches("slow", point, about):
            time.sleep((self.get("slow", about) or {}).get(pattern, 0))
        if not self.matches("hold", point, about):
            return
        entry = {"point": point, "scope": self._find("hold", about)[0]}
        self.held.append(entry)
        while self.matches("hold", point, about):
            with self._changed:
                self._changed.wait(0.2)
        self.held.remove(entry)


def _check(name: str, value: Any) -> None:
    if name not in SWITCHES:
        raise ValueError(f"there is no switch {name!r}; there are: {', '.join(SWITCHES)}")
    if value is not None and not _fits(value, SWITCHES[name]):
        raise ValueError(f"{name} cannot be {value!r}: docs/faults.md shows what it takes")
    if name in ("fail_create", "fail_update") and value not in (None, *FAILURES):
        raise ValueError(f"{name} is one of: {', '.join(FAILURES)}")


def _fits(value: Any, kind: Any) -> bool:
    if isinstance(kind, list):
        return isinstance(value, list) and all(isinstance(item, kind[0]) for item in value)
    if isinstance(kind, dict):
        return isinstance(value, dict) and all(isinstance(item, kind[str]) for item in value.values())
    return isinstance(value, kind)
