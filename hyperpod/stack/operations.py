"""`up` and `down`: Pulumi's own, after its state and AWS have been made to agree again if a run was killed."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from hyperpod import names
from hyperpod.aws.inventory import Inventory, Resource
from hyperpod.config.identity import read_identity
from hyperpod.config.model import Deployed
from hyperpod.deployment import teardown
from hyperpod.deployment.identity import Deployment
from hyperpod.deployment.removal import delete_resources
from hyperpod.errors import HyperPodError, Say
from hyperpod.stack.project import open_project
from hyperpod.stack.pulumi_cli import EventReporter, Pulumi

_SIZE = "pulumi-python:dynamic/hyperpod:FileSystemSize"
_CLAIM = "pulumi-python:dynamic/hyperpod:Claim"


class State(NamedTuple):
    resources: list[dict[str, Any]]
    interrupted: bool  # some operation began and was never heard of again

    def strays(self, inventory: Inventory) -> list[Resource]:
        """What AWS has and the state lacks, or AWS is still deleting. The cluster's resource sees to the cluster."""
        known = {resource.get("id") for resource in self.resources}
        return [r for r in inventory.resources if r.kind != "cluster" and (r.id not in known or r.state == "deleting")]

    def has_vanished(self, inventory: Inventory) -> bool:
        live = {resource.id for resource in inventory.resources}
        return any(
            resource["id"] not in live
            for resource in self.resources
            if names.OWNER_TAG in resource.get("inputs", {}).get("tags", ()) and "key" not in resource["inputs"]
        )

    def overstates_fsx(self, inventory: Inventory) -> bool:
        asked = (r["outputs"]["size_gib"] for r in self.resources if r["type"] == _SIZE)
        return growth_failed(max(asked, default=0), inventory.resources)


def growth_failed(asked_gib: float, resources: Iterable[Resource]) -> bool:
    return any(r.kind == "file system" and r.item["StorageCapacity"] < asked_gib for r in resources)


def read_state(pulumi: Pulumi) -> State:
    stored = pulumi.json("stack", "export").get("deployment") or {}
    return State(stored.get("resources") or [], bool(stored.get("pending_operations")))


class Stack(NamedTuple):
    file: Path
    pulumi: Pulumi
    state: State

    @classmethod
    def open(cls, file: Path, profile: str | None) -> "Stack":
        pulumi = open_project(file, profile)
        return cls(file, pulumi, read_state(pulumi))

    @property
    def deployment(self) -> Deployment | None:
        claims = (Deployment(**r["inputs"]["deployment"]) for r in self.state.resources if r["type"] == _CLAIM)
        return next((replace(claim, profile=self.pulumi.profile or claim.profile) for claim in claims), None)

    @property
    def profile(self) -> str | None:
        """The one asked for, else the one that the stack was made with."""
        return (self.deployment.profile or None) if self.deployment else self.pulumi.profile

    def _refuse_another_run(self) -> None:
        """Pulumi has no command that asks whether a stack is locked; this is the cheapest that takes the lock."""
        self.pulumi.operate("refresh", "--target", next(r["urn"] for r in self.state.resources if r["type"] == _CLAIM))

    def _recover(self, deployment: Deployment, say: Say) -> None:
        inventory, state = deployment.inventory(), self.state
        stale = state.interrupted or state.has_vanished(inventory) or state.overstates_fsx(inventory)
        if stale or state.strays(inventory):
            self._refuse_another_run()  # what that one is creating would look like a stray
            say("Putting Pulumi's state right after a run that did not finish")
            delete_resources(deployment, read_state(self.pulumi).strays(deployment.inventory()), say)
            self.pulumi.operate("refresh", "--clear-pending-creates")

    def up(self, say: Say, with_cost: bool) -> None:
        if self.deployment:
            self._recover(self.deployment, say)
        self.pulumi.operate("up", on_event=EventReporter(say, with_cost))

    def check_identity(self) -> None:
        deployment, named = self.deployment, read_identity(self.file)
        if deployment and (deployment.name, deployment.region) != named:
            raise HyperPodError(
                f"{self.file} names cluster {named[0]} in {named[1]}, "
                f"but its stack holds {deployment.name} in {deployment.region}",
                "put the old name and region back, then run `hp down` again",
            )

    def down(self, say: Say, permits: teardown.Permits) -> None:
        if deployment := self.deployment:
            if self.state.interrupted:
                self._refuse_another_run()
            teardown.make_deletable(deployment, say, permits)
            self._recover(deployment, say)
        self.pulumi.operate("destroy", on_event=EventReporter(say))


def read_deployed(cluster_file: Path, profile: str | None = None) -> Deployed:
    outputs = open_project(cluster_file, profile).json("stack", "output", "--json")
    if "deployed" not in outputs:
        raise HyperPodError(f"the cluster of {cluster_file} is not deployed", "run `hp up` first, or pass --offline")
    return Deployed(**outputs["deployed"])
