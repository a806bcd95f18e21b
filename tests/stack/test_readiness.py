from hyperpod.jobs.slurm import parse_nodes
from hyperpod.stack.readiness import sort_workers

SINFO = """\
a|gpu|idle|8|1000|gpu:1|none
b|gpu|mixed|8|1000|gpu:1|none
c|gpu|drained|8|1000|gpu:1|bad GPU
d|gpu|unknown*|8|1000|gpu:1|none
e|gpu|down*|8|1000|gpu:1|Not responding
login|dev|drained|8|1000|(null)|login node
"""


def test_workers_are_sorted_by_what_they_prove():
    idle, busy, unusable, absent, unlisted = sort_workers("abcdef", parse_nodes(SINFO))
    assert [[node.name for node in nodes] for nodes in (idle, busy, unusable)] == [["a"], ["b"], ["c"]]
    assert (absent, unlisted) == (["d", "e"], ["f"])
