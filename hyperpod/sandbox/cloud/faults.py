"""Switches that make the local AWS slow, or make it fail."""

import threading
import time
from collections.abc import Callable, Collection
from fnmatch import fnmatchcase
from typing import Any

from hyperpod.sandbox.cloud.calls import Call, Json

# A point is an operation before it takes effect (`CreateCluster`), the same after it (`CreateCluster:reply`), or a
# state: `cluster:` Creating, Updating, RollingBack or Deleting; `fsx:` or `link:` CREATING or DELETING.
# Points and operations may hold `*`. docs/faults.md explains each switch.
SWITCHES: dict[str, Any] = {
    "hold": list,  # points that wait until they are taken off the list
    "slow": dict,  # point: seconds
    "throttle": dict,  # operation: how many of its next calls, or below 1, what share of them
    "lose_reply": dict,  # operation: the same; the call takes effect and the connection drops
    "fail": dict,  # operation: the error code that it returns
    "deny": list,  # service:Operation
    "fail_create": str,  # a key of FAILURES
    "fail_update": str,
    "fail_fsx": str,  # the message of a file system that ends FAILED
    "misconfigure_links": str,  # the message of links that are MISCONFIGURED
    "link_lag": int | float,  # seconds that each import, export and restore waits
    "link_stuck": list,  # patterns of file names that never export or restore
    "no_export_metric": bool,
    "quotas": dict,  # an instance type or a quota's name: its value
    "prices": dict,  # an instance type: dollars an hour, or null for none
    "lingering_interfaces": int | float,  # seconds for which a deleted cluster's interfaces stay
    "foreign_interface": bool,  # someone else's interface blocks the subnet and the security group
    "zones_without_gpus": list,  # names; unless set, the region's last zone
    "training_plans": dict,  # name: its type, count and zone, and optionally status and target
    "boot_nodes": int,  # how many nodes of each group really boot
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

    def set(self, switches: Json) -> None:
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
    if value is not None and not isinstance(value, SWITCHES[name]):
        raise ValueError(f"{name} cannot be {value!r}: it takes {getattr(SWITCHES[name], '__name__', 'a number')}")
    if name in ("fail_create", "fail_update") and value not in (None, *FAILURES):
        raise ValueError(f"{name} is one of: {', '.join(FAILURES)}")
