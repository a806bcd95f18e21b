"""Deleting a deployment's resources without Pulumi, with the same care as through it."""

from collections.abc import Iterable

from hyperpod.aws import shapes
from hyperpod.aws.inventory import Resource, find, request_deletion, take_inventory
from hyperpod.aws.network import list_interfaces
from hyperpod.aws.session import Aws, error_code, is_missing
from hyperpod.deployment.identity import Deployment
from hyperpod.deployment.teardown import Permits, keeping_the_data, require_saved, retire_cluster
from hyperpod.errors import HyperPodError, Say
from hyperpod.waiting import polls
from hyperpod.wording import count_text

_BUSY = {"DependencyViolation", "InvalidIPAddress.InUse", "AuthFailure", "InvalidDBInstanceState"}
_SLOW = {"cluster": 2 * 3600, "link": 3 * 3600, "file system": 3 * 3600, "database": 3600}


def delete_resources(deployment: Deployment, resources: Iterable[Resource], say: Say) -> None:
    """Delete each in turn, and wait until it is gone."""
    for resource in resources:
        if resource.kind == "cluster":
            with keeping_the_data(deployment):
                retire_cluster(deployment, say, Permits())
        elif resource.kind == "file system":
            with keeping_the_data(deployment):
                require_saved(deployment)
        elif resource.kind == "subnet":
            wait_for_interfaces(deployment, resource.item["VpcId"], say)
        if resource.kind != "cluster" and resource.state != "deleting":
            say(f"Deleting {resource}")
        _remove(deployment.aws, resource)


def delete_kinds(deployment: Deployment, kinds: Iterable[str], say: Say) -> None:
    for kind in kinds:
        found = take_inventory(deployment.aws, deployment.name, deployment.owner, [kind])
        # Someone who may not list databases made none. Anything else that cannot be listed must stop the teardown.
        resources = deployment.find(kind) if found.denied and kind != "database" else found.resources
        delete_resources(deployment, resources, say)


def _remove(aws: Aws, resource: Resource) -> None:
    for _ in polls(_SLOW.get(resource.kind, 900), f"{resource} to be deleted", "run the same command again"):
        found = find(aws, resource.kind, resource.cluster, resource.owner)
        if (live := next((each for each in found if each.id == resource.id), None)) is None:
            return
        if live.kind == "cluster":
            if live.state == "failed" and resource.state == "deleting":
                raise HyperPodError(f"AWS failed to delete {resource}", "see `hp status`, then run `hp down` again")
            resource = live
        elif live.state != "deleting":
            try:
                request_deletion(aws, live)
            except Exception as error:
                unfinished = live.state in ("creating", "updating", "pending") and error_code(error) == "BadRequest"
                if not (unfinished or is_missing(error) or error_code(error) in _BUSY):
                    raise


def is_foreign(interface: shapes.ec2.NetworkInterfaceTypeDef, our_groups: set[str], account: str) -> bool:
    """HyperPod's, FSx's and RDS's interfaces carry our security group and belong to machines in AWS's accounts."""
    if interface.get("InterfaceType") in ("nat_gateway", "natGateway"):
        return False
    on_users_machine = interface.get("Attachment", {}).get("InstanceOwnerId") == account
    return on_users_machine or not our_groups & {group["GroupId"] for group in interface.get("Groups", ())}


def wait_for_interfaces(deployment: Deployment, vpc_id: str, say: Say) -> None:
    """Services remove their network interfaces some time after they say they are gone. Others' are never touched."""
    ours = {group.id for group in deployment.find("security group")}
    for waited in polls(3600, f"the network interfaces in {vpc_id} to go"):
        left = list_interfaces(deployment.aws, vpc_id)
        if not left:
            return
        if blockers := [i for i in left if waited > 1200 or is_foreign(i, ours, deployment.account)]:
            delete_kinds(deployment, ["address"], say)  # the last thing that bills
            named = ", ".join(
                f"{i['NetworkInterfaceId']} ({i.get('Description') or 'no description'})" for i in blockers
            )
            raise HyperPodError(
                f"{vpc_id} cannot be deleted while it holds a network interface that we did not make: {named}",
                "delete what owns it, then run `hp down` again. What is left of the network costs nothing",
            )
        if not waited:
            say(f"Waiting for AWS to remove {count_text(len(left), 'network interface')}")
