"""Making Pulumi's state and AWS agree again after a killed run, so that nobody types repair commands."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from hyperpod import names
from hyperpod.aws.inventory import Inventory, Resource
from hyperpod.deployment.identity import Deployment
from hyperpod.deployment.removal import delete_resources
from hyperpod.progress import Say
from hyperpod.stack.pulumi_cli import Pulumi

_SIZE = "pulumi-python:dynamic/hyperpod:FileSystemSize"
_CLAIM = "pulumi-python:dynamic/hyperpod:Claim"


@dataclass(frozen=True)
class State:
    resources: list[dict[str, Any]]
    interrupted: bool  # some operation began and was never heard of again

    @property
    def deployment(self) -> Deployment | None:
        claims = (resource for resource in self.resources if resource["type"] == _CLAIM)
        return next((Deployment(**claim["inputs"]["deployment"]) for claim in claims), None)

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


def deployment_of(state: State, pulumi: Pulumi) -> Deployment | None:
    deployment = state.deployment
    return deployment and replace(deployment, profile=pulumi.profile or deployment.profile)


def refuse_another_run(pulumi: Pulumi, state: State) -> None:
    """Pulumi has no command that asks whether a stack is locked; this is the cheapest that takes the lock."""
    pulumi.operate("refresh", "--target", next(r["urn"] for r in state.resources if r["type"] == _CLAIM))


def recover(pulumi: Pulumi, state: State, say: Say) -> None:
    deployment = deployment_of(state, pulumi)
    if deployment is None:
        return
    inventory = deployment.inventory()
    stale = state.interrupted or state.has_vanished(inventory) or state.overstates_fsx(inventory)
    if not (stale or state.strays(inventory)):
        return
    refuse_another_run(pulumi, state)  # what that one is creating would look like a stray
    say("Putting Pulumi's state right after a run that did not finish")
    delete_resources(deployment, read_state(pulumi).strays(deployment.inventory()), say)
    pulumi.operate("refresh", "--clear-pending-creates")
