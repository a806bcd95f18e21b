import pytest

from hyperpod.errors import HyperPodError
from hyperpod.jobs.directives import of_spec
from hyperpod.jobs.placement import place
from hyperpod.jobs.spec import JobSpec, Script
from hyperpod.jobs.survey import Partition

G, P = "ml.g6e.12xlarge", "ml.p5.48xlarge"


def placed(context, cluster, job):
    spec = JobSpec(["true"], **job)
    return place(spec, of_spec(spec), context(**cluster).survey)


def script(options):
    return {"script": Script("train.sbatch", f"#!/bin/bash\n#SBATCH {options}\nsrun true\n")}


@pytest.mark.parametrize(
    ("cluster", "job", "directives"),
    [
        ({}, {}, {}),
        ({}, {"gpus": 1}, {"gres": "gpu:1", "mincpus": "6"}),
        ({}, {"gpus": 8}, {"gres": "gpu:8", "exclusive": None}),
        ({}, {"gpus": 4, "nodes": 2}, {"nodes": "2", "partition": G, "gres": "gpu:4", "exclusive": None}),
        ({}, {"gpus": 2, "gpu_type": "h100"}, {"partition": P, "gres": "gpu:2", "mincpus": "12"}),
        ({}, {"include_nodes": ["g2"]}, {"partition": G, "nodelist": "g2", "nodes": "1"}),
        ({}, {"include_nodes": ["g[1-2]", "p1"]}, {"exclude": "c1,g3,p2"}),
        ({}, {"exclude_nodes": ["g1"]}, {"exclude": "g1"}),
        ({"gres": None}, {"gpus": 8}, {"partition": P, "exclusive": None}),
        ({"gres": None}, {"gpus": 1}, {"exclude": "c1", "exclusive": None}),
        ({"gres": None, "instance_types": {}}, {"gpus": 8}, {"partition": P, "exclusive": None}),
        ({"gres": None}, {"gpus": 8, **script("--gres=gpu:A100:1")}, {"partition": P, "exclusive": None}),
        ({"gres": "typed"}, script(f"--gres gpu:h100:8 -p {P}"), {"gres": "gpu:h100:8", "partition": P}),
        ({}, script("-w g[1-2]"), {"nodelist": "g[1-2]"}),
    ],
)
def test_requests_become_options_that_every_slurm_accepts(context, cluster, job, directives):
    assert placed(context, cluster, job).directives == directives


@pytest.mark.parametrize(
    ("cluster", "job", "cause"),
    [
        ({}, {"include_nodes": ["g9"]}, "there is no node g9"),
        ({}, {"exclude_nodes": ["g[1-"]}, "is not a host list"),
        ({}, {"include_nodes": ["g1"], "exclude_nodes": ["g1"]}, "both included and excluded"),
        ({}, {"nodes": 7}, "needs 7 nodes, but partition dev has 6"),
        ({}, {"nodes": 2, "include_nodes": ["g1"]}, "among the included nodes has 1"),
        ({}, {"exclude_nodes": ["c1,g[1-3],p[1-2]"]}, "after the exclusions has 0"),
        ({}, {"gpus": 9}, "needs 9 GPUs on a node, but the most in partition dev is 8"),
        ({}, {"gpus": 1, "include_nodes": ["c1"]}, "among the included nodes is 0"),
        ({}, {"gpus": 1, "gpu_type": "L4"}, "has no L4 GPUs: it has H100, L40S"),
        ({}, {"cpus": 49}, "needs 49 CPUs"),
        ({}, {"memory": "1T"}, "needs 1048576 MiB"),
        ({"partitions": {"dev": Partition("up", 3600)}}, {"time": "2h"}, "allows at most 01:00:00"),
        ({"partitions": {"dev": Partition("down", None)}}, {}, "is not up but down"),
        ({"groups": ""}, {}, "no workers; paused or scaled to zero: group-g.*\n.*hp resume"),
        ({"groups": "c"}, {"partition": G}, "has no nodes; paused or scaled to zero: group-g"),
        ({"groups": "c"}, {"gpus": 1}, "paused or scaled to zero: group-g"),
        ({"gres": None}, script("--gres=gpu:A100:1"), r"no GPUs configured \(no GRES\).*\n.*pass --gpus 1"),
        ({"gres": None}, script("--gpus-per-node=8"), "no GRES"),
        ({}, script("--gres=gpu:A100:1"), "asks for --gres=gpu:A100:1.*by no type"),
        ({"gres": "typed"}, script("--gres=gpu:A100:1"), "by h100, l40s"),
        ({}, script("--gres=gpu:A100:1 -p gpu"), "there is no partition 'gpu'\n.*dev, ml.g6e"),
        ({}, script("-N 2 --gpus=20"), "needs 10 GPUs"),
    ],
)
def test_what_could_never_start_is_refused_with_the_cause(context, cluster, job, cause):
    with pytest.raises(HyperPodError, match=cause):
        placed(context, cluster, job)


def test_a_paused_groups_nodes_do_not_count_while_slurm_still_lists_them(context):
    nodes = [node._replace(state="down") for node in context(groups="g").survey.nodes]
    with pytest.raises(HyperPodError, match="paused or scaled to zero"):
        placed(context, {"groups": "", "nodes": nodes}, {})


def test_taking_whole_nodes_for_want_of_gres_is_said(context):
    assert "whole GPU nodes" in placed(context, {"gres": None}, {"gpus": 1}).notes[0]


def test_a_drained_node_is_waited_for_but_a_login_node_never_counts(context):
    nodes = context(groups="p").survey.nodes
    drained = {"nodes": [nodes[0], nodes[1]._replace(state="drained", reason="disk")]}
    assert "p2 (disk)" in placed(context, drained, {"nodes": 2}).notes[0]
    with pytest.raises(HyperPodError, match="has 1 that fit"):
        placed(context, {"nodes": [nodes[0], nodes[1]._replace(state="drained", reason="login node")]}, {"nodes": 2})
