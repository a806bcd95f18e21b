from collections import Counter

import pytest

from hyperpod.aws.session import Aws
from hyperpod.stack.inventory import take_inventory

SMALL = """\
name: {name}
region: us-west-2
groups:
  - {{name: controller, role: controller, type: ml.c5.xlarge}}
  - {{name: workers, role: worker, type: ml.g5.8xlarge, count: 1}}
"""


@pytest.fixture
def small(new_cluster):
    """`small(name)` is a controller and one worker."""

    def make(name, more="", up=True):
        return new_cluster(SMALL.format(name=name) + more, up=up)

    return make


@pytest.fixture
def census(inside):
    """How many resources of each kind carry a cluster's tag."""
    return lambda name: dict(Counter(r.kind for r in take_inventory(Aws("us-west-2"), name).resources))
