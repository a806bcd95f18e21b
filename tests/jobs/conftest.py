import pytest

from hyperpod.jobs.plan import PlanContext
from hyperpod.jobs.survey import Partition, Survey
from hyperpod.portable.slurm import SlurmNode

GROUPS = {"g": ("ml.g6e.12xlarge", 3, 4), "p": ("ml.p5.48xlarge", 2, 8), "c": ("ml.c5.4xlarge", 1, 0)}


@pytest.fixture(scope="session")
def context():
    """A cluster as HyperPod lays it out: g1-g3, p1-p2 and c1, each in `dev` and in its type's partition."""

    def make(gres="untyped", groups="gpc", **changes):
        nodes, types = [], {}
        for prefix in groups:
            kind, count, gpus = GROUPS[prefix]
            gpu_type = {"g": "l40s", "p": "h100"}.get(prefix, "") if gres == "typed" else ""
            for name in (f"{prefix}{number + 1}" for number in range(count)):
                nodes.append(SlurmNode(name, "idle", ("dev", kind), 48, 300_000, gpus if gres else 0, gpu_type, ""))
                types[name] = kind
        survey = Survey(
            nodes=nodes,
            partitions={name: Partition("up", None) for name in ("dev", *(kind for kind, _, _ in GROUPS.values()))},
            default_partition="dev",
            instance_types=types,
            empty_groups={f"group-{prefix}": GROUPS[prefix][0] for prefix in GROUPS if prefix not in groups},
            home="/fsx/ubuntu",
            results="/fsx/results",
            shared="/fsx",
            secrets_folder="/fsx/ubuntu/.hyperpod/secrets",
            secrets=["HF_TOKEN"],
        )
        return PlanContext(survey._replace(**changes), "llama", "20270102-030405-abcdef")

    return make
