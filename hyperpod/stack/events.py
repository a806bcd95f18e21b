"""Pulumi's events as a few lines for a person: the resources that take minutes, and what our own code says."""

import time

from hyperpod.names import COST_STREAM
from hyperpod.progress import Say
from hyperpod.stack.pulumi_cli import Event

_SLOW = {
    "Vpc": "the network",
    "NatGateway": "the NAT gateway",
    "LustreFileSystem": "the file system",
    "DataRepositoryAssociation": "the link of {fileSystemPath}",
    "Instance": "the database",
}
_VERBS = {
    "create": "Creat",
    "create-replacement": "Creat",
    "update": "Updat",
    "delete": "Delet",
    "delete-replaced": "Delet",
}


class EventReporter:
    def __init__(self, say: Say, with_cost: bool = True) -> None:
        self._say, self._with_cost = say, with_cost
        self._started: dict[str, float] = {}

    def __call__(self, event: Event) -> None:
        if "interrupted" in event:
            self._say(
                "Stopping when the steps under way end; Ctrl-C again stops at once. `hp up` or `hp down` goes on."
            )
        elif diagnostic := event.get("diagnosticEvent"):
            if diagnostic.get("streamId") == COST_STREAM and not self._with_cost:
                return
            if diagnostic["severity"] in ("info", "info#err", "warning") and diagnostic["message"].strip():
                self._say(diagnostic["message"].rstrip())
        elif step := (event.get("resourcePreEvent") or event.get("resOutputsEvent") or {}).get("metadata"):
            self._step(step, done="resOutputsEvent" in event)

    def _step(self, step: Event, done: bool) -> None:
        thing, verb = _SLOW.get(step["type"].rpartition(":")[2]), _VERBS.get(step["op"])
        if not (thing and verb) or (verb, thing) == ("Delet", "the file system"):  # a guard does that, and says so
            return
        thing = thing.format_map((step.get("new") or step["old"])["inputs"])
        if not done:
            self._started[step["urn"]] = time.monotonic()
            self._say(f"{verb}ing {thing}")
        elif (seconds := time.monotonic() - self._started.get(step["urn"], time.monotonic())) >= 30:
            self._say(f"{verb}ed {thing} in {seconds / 60:.1f} minutes")
