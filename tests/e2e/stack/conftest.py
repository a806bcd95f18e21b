import copy
import json
import re
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from hyperpod.aws.inventory import take_inventory
from hyperpod.aws.session import Aws

SMALL = """\
name: {name}
region: us-west-2
groups:
  - {{name: controller, role: controller, type: ml.c5.xlarge}}
  - {{name: workers, role: worker, type: ml.g5.8xlarge, count: 1}}
"""


@pytest.fixture
def undocumented(sandbox):
    """The actions of a caller that the n-th policy in docs/permissions.md does not allow."""
    page = (Path(__file__).parents[3] / "docs/permissions.md").read_text()
    policies = [json.loads(block) for block in re.findall(r"```json\n(.*?)```", page, re.DOTALL)]

    def find(caller, policy):
        allowed = ["sts:GetCallerIdentity", *(a for s in policies[policy]["Statement"] for a in s["Action"])]
        made = {f"{call['service']}:{call['operation']}" for call in sandbox.calls() if call["caller"] == caller}
        assert made
        return {action for action in made if not any(fnmatchcase(action, pattern) for pattern in allowed)}

    return find


@pytest.fixture
def small(new_cluster, undocumented):
    """`small(name)` is a controller and one worker. Its commands use its name as their access key, so that faults
    reach only them, and so that every test also checks the deployer's documented policy."""
    names = []

    def make(name, more="", up=True):
        cluster = new_cluster(SMALL.format(name=name) + more, up=False)
        cluster.sandbox = copy.copy(cluster.sandbox)
        cluster.sandbox.env = {**cluster.sandbox.env, "AWS_ACCESS_KEY_ID": name}
        names.append(name)
        if up:
            cluster.up()
        return cluster

    yield make
    for name in names:
        assert undocumented(name, 0) == set()


@pytest.fixture
def census(inside):
    """How many resources of each kind carry a cluster's tag."""
    return lambda name: dict(Counter(r.kind for r in take_inventory(Aws("us-west-2"), name).resources))
