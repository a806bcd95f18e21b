from subprocess import CompletedProcess
from unittest.mock import Mock

import pytest

from hyperpod.nodes.readiness import run_trial, sort_workers
from hyperpod.portable.slurm import SlurmJob, SlurmNode


def node(name, state, reason="", responding=True):
    return SlurmNode(
        name, state, ("gpu",), cpus=8, memory_mib=1000, gpus=1, gpu_type="", reason=reason, responding=responding
    )


def test_workers_are_sorted_by_what_they_prove():
    nodes = [
        node("a", "idle"),
        node("b", "mixed"),
        node("c", "drained", "bad GPU"),
        node("d", "unknown"),
        node("e", "down", "Not responding", responding=False),
        node("login", "drained", "login node"),
    ]
    idle, busy, unusable, absent, unlisted = sort_workers("abcdef", nodes)
    assert [[node.name for node in nodes] for nodes in (idle, busy, unusable)] == [["a"], ["b"], ["c"]]
    assert (absent, unlisted) == (["d", "e"], ["f"])


@pytest.mark.parametrize(
    ("status", "printed", "taken", "verdict"),
    [
        (0, "started", "", ""),
        (1, "started", "a", "no FSx"),  # it ran and failed, whoever has the node now
        (1, "", "a", None),  # someone's job took the node first
        (1, "", "elsewhere", "no FSx"),
    ],
)
def test_a_test_job_is_excused_only_if_it_never_started_and_a_job_holds_its_node(status, printed, taken, verdict):
    controller = Mock()
    controller.run.return_value = CompletedProcess(["srun"], status, printed.encode(), b"no FSx")
    controller.slurm.active.return_value = [SlurmJob("7", "train", "ana", "RUNNING", nodes=taken)]
    assert run_trial(controller, "gpu", ["a"], "true") == verdict
