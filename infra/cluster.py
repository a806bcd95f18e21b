"""The cluster, as two resources: one that is in the state as soon as AWS has the request, and one that waits.

A single resource that does both leaves a billing cluster behind when it is killed or fails.
"""

import json
import secrets

from hyperpod.deployment.cluster_request import WantedCluster, is_fulfilled, request_cluster, retag, wait_for_cluster
from hyperpod.deployment.identity import Deployment, read_record
from hyperpod.deployment.removal import delete_kinds
from hyperpod.nodes import node_setup

from .dynamic import Props, Provider, say


def _wanted(props: Props) -> WantedCluster:
    return WantedCluster(json.loads(props["request"]), props["workers"])  # JSON, or Pulumi makes integers floats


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


class ClusterReadyProvider(Provider):
    def is_current(self, deployment: Deployment, news: Props, olds: Props) -> bool:
        return bool(olds["attempt"] == news["attempt"]) and read_record(deployment).get(news["arn"]) == "ready"

    def apply(self, deployment: Deployment, news: Props, olds: Props) -> None:
        wait_for_cluster(deployment, _wanted(news), news["attempt"]["earlier_failure"], say)


class NodeSetupProvider(Provider):
    """AWS runs the scripts on new nodes only. This brings new users to running ones, and says what else they lack."""

    def apply(self, deployment: Deployment, news: Props, olds: Props) -> None:
        if olds:
            node_setup.catch_up(deployment.target, news["wanted"], say)
