"""What the deployed stack says about itself."""

from pathlib import Path

from hyperpod.config.model import Deployed
from hyperpod.errors import HyperPodError
from hyperpod.stack.project import open_project


def read_deployed(cluster_file: Path, profile: str | None = None) -> Deployed:
    outputs = open_project(cluster_file, profile).json("stack", "output", "--json")
    if "deployed" not in outputs:
        raise HyperPodError(f"the cluster of {cluster_file} is not deployed", "run `hp up` first, or pass --offline")
    return Deployed(**outputs["deployed"])
