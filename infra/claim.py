"""The first resource made and the last deleted. It names the deployment, and refuses edits that would replace it."""

import secrets

from pulumi import dynamic

from hyperpod.access.sshconfig import forget
from hyperpod.aws.cluster import find_cluster
from hyperpod.aws.inventory import take_inventory
from hyperpod.cost.estimate import BILLING_KINDS
from hyperpod.cost.live import what_remains
from hyperpod.deployment.identity import Deployment
from hyperpod.deployment.removal import delete_resources
from hyperpod.errors import HyperPodError, refuse_errors
from hyperpod.preflight.changes import check_fixed, check_roles

from .dynamic import Props, Provider, plain_errors, say


class ClaimProvider(Provider):
    def check(self, _olds: Props, news: Props) -> dynamic.CheckResult:
        """Every other resource waits for this, so a refusal comes before any change even with --skip-preview."""
        with plain_errors():
            if _olds:
                fixed, roles = check_fixed(_olds["fixed"], news["fixed"]), check_roles(_olds["roles"], news["roles"])
                refuse_errors([*fixed, *roles])
                Deployment(**_olds["deployment"]).refuse_account(news["deployment"]["account"])
            owner = _olds["deployment"]["owner"] if _olds else secrets.token_hex(8)
            news = {**news, "deployment": {**news["deployment"], "owner": owner}}
            if not _olds:
                _refuse_taken_name(Deployment(**news["deployment"]))
            return dynamic.CheckResult(news, [])

    def is_current(self, deployment: Deployment, news: Props, olds: Props) -> bool:
        return True  # the engine stores the new inputs for the next check all the same

    def remove(self, deployment: Deployment, props: Props) -> None:
        delete_resources(deployment, deployment.inventory().resources, say)
        forget(deployment.target)
        say(what_remains(deployment.aws, deployment.name))


def _refuse_taken_name(deployment: Deployment) -> None:
    where = f"account {deployment.account}, region {deployment.region}"
    if left := take_inventory(deployment.aws, deployment.name, kinds=("cluster", *BILLING_KINDS)).resources:
        raise HyperPodError(
            f"another stack made {left[0]} under the name {deployment.name} in {where}",
            "use that stack or another `name`; if its state is lost, run `hp leftovers --delete`, which saves the data",
        )
    if find_cluster(deployment.aws, deployment.name):
        raise HyperPodError(f"a cluster named {deployment.name} already exists in {where}", "choose another `name`")
