import pytest

from hyperpod.config.instances import instance_facts
from hyperpod.jobs.survey import Partition, Survey
from hyperpod.portable.slurm import SlurmNode


@pytest.fixture(scope="session")
def survey_of():
    """`survey_of({"ml.p5.48xlarge": 2})`: nodes p5-1 and p5-2, in `dev` and in their type's partition."""

    def make(counts, gres=True):
        types = {f"{kind.split('.')[1]}-{n + 1}": kind for kind, count in counts.items() for n in range(count)}
        nodes = [
            SlurmNode(name, "idle", ("dev", kind), 48, 300_000, instance_facts(kind).gpus * gres, "", "")
            for name, kind in types.items()
        ]
        partitions = {name: Partition("up", None) for name in ("dev", *counts)}
        folders = {"home": "/fsx/ubuntu", "results": "/fsx/results", "shared": "/fsx", "secrets_folder": "/fsx/secrets"}
        return Survey(nodes, partitions, "dev", types, **folders, secrets=[])

    return make
