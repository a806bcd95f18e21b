"""The cluster, as two resources: one that is in the state as soon as AWS has the request, and one that waits.

A single resource that does both leaves a billing cluster behind when it is killed or fails.
"""

import json
import secrets

import pulumi

from hyperpod.deployment.cluster_request import WantedCluster, is_fulfilled, request_cluster, retag, wait_for_cluster
from hyperpod.deployment.identity import Deployment
from hyperpod.deployment.record import read_record
from hyperpod.deployment.removal import delete_kinds
from hyperpod.nodes import node_setup

from .dynamic import Props, Provider, Resource, say


def _wanted(props: Props) -> WantedCluster:
    return WantedCluster(
        json.loads(props["request"]), props["workers"]
    )  # as JSON, since Pulumi turns integers into floats


class ClusterRequestProvider(Provider):
    def is_current(self, deployment: Deployment, news: Props, olds: Props) -> bool:
        old, new = _wanted(olds), _wanted(news)
        same = olds["layout"] == news["layout"] and old.request["Tags"] == new.request["Tags"]
        return same and is_fulfilled(deployment, new)

    def apply(self, deployment: Deployment, news: Props, olds: Props) -> Props:
        new_layout = bool(olds) and olds["layout"] != news["layout"]
        arn, earlier_failure = request_cluster(deployment, _wanted(news), say, new_layout)
        if olds:
            retag(deployment.aws, arn, _wanted(olds).request, _wanted(news).request)
        return {"arn": arn, "attempt": {"id": secrets.token_hex(4), "earlier_failure": earlier_failure}}

    def remove(self, deployment: Deployment, props: Props) -> None:
        delete_kinds(deployment, ["cluster"], say)


class ClusterRequest(Resource, module="hyperpod", name="ClusterRequest"):
    provider = ClusterRequestProvider
    outputs = ("arn", "attempt")
    arn: pulumi.Output[str]
    attempt: pulumi.Output[Props]


class ClusterReadyProvider(Provider):
    def is_current(self, deployment: Deployment, news: Props, olds: Props) -> bool:
        return bool(olds["attempt"] == news["attempt"]) and read_record(deployment).get(news["arn"]) == "ready"

    def apply(self, deployment: Deployment, news: Props, olds: Props) -> Props:
        wait_for_cluster(deployment, _wanted(news), news["attempt"]["earlier_failure"], say)
        return {}


class ClusterReady(Resource, module="hyperpod", name="ClusterReady"):
    provider = ClusterReadyProvider
    arn: pulumi.Output[str]


class NodeSetupProvider(Provider):
    def apply(self, deployment: Deployment, news: Props, olds: Props) -> Props:
        if olds:
            node_setup.catch_up(deployment.target, news["wanted"], say)
        return {}


class NodeSetup(Resource, module="hyperpod", name="NodeSetup"):
    """AWS runs the scripts on new nodes only. This brings new users to running ones, and says what else they lack."""

    provider = NodeSetupProvider
