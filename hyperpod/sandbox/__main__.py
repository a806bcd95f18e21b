"""`python -m hyperpod.sandbox`: fetch the tools and build the node image ahead of the first start."""

import sys

from hyperpod.errors import HyperPodError
from hyperpod.sandbox.control import prepare

try:
    prepare(print)
except HyperPodError as error:
    sys.exit(f"error: {error}")
