from hyperpod.nodes.readiness import sort_workers
from hyperpod.portable.slurm import SlurmNode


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
