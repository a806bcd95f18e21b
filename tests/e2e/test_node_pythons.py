"""Every command that runs our Python on a node, under the Pythons of HyperPod's other images. The sandbox's is 3.10."""

import os
import shutil

import pytest

from hyperpod.sandbox.tools import Toolset

CLUSTER = """\
name: python{minor}
region: us-west-2
groups:
  - {{name: controller, role: controller, type: ml.c5.xlarge}}
  - {{name: workers, role: worker, type: ml.g6e.12xlarge}}
"""
# Only what `hp` sends is run with -I. Our set-up scripts and the sandbox's stand-ins keep the image's own.
SWITCH = """\
#!/bin/sh
[ "$1" = -I ] && exec /fsx/.cache/uv/python/bin/python3 "$@"
exec /usr/bin/python3.10 "$@"
"""


@pytest.mark.full
@pytest.mark.parametrize("minor", [8, 12])
def test_the_commands_that_run_on_a_node(new_cluster, minor):
    cluster = new_cluster(CLUSTER.format(minor=minor))
    hp, folder = cluster.hp, cluster.folder
    python = Toolset("python", (f"python 3.{minor}.*",), ("python3",)).install(print).parent
    shutil.copytree(python, cluster.machines("controller")[0].path("/fsx/.cache/uv/python"), symlinks=True)
    for machine in cluster.machines():
        machine.run(["sh", "-c", "rm /usr/bin/python3; install /dev/stdin /usr/bin/python3"], input=SWITCH)
    assert hp("ssh", "--", "/usr/bin/python3 -I -V").stdout.startswith(f"Python 3.{minor}.")

    (code := folder / "code").mkdir()
    (code / "small é").write_text("small")
    (folder / "large").write_bytes(large := os.urandom(40 * 2**20))  # this one goes through S3
    for name in ("code", "large"):
        hp("cp", name, f":/fsx/ubuntu/{name}")
        hp("cp", f":/fsx/ubuntu/{name}", f"{name}-back")
    assert ((folder / "code-back/small é").read_text(), (folder / "large-back").read_bytes()) == ("small", large)
    assert hp("exec", "--", "echo", "answer").stdout.count("answer") >= 1
    hp("doctor")

    hp("secret", "set", "TOKEN", input="hush")
    options = ["--workdir", "code", "--secret", "TOKEN", "--time", "1h", "--resume", "1", "--image", "ubuntu:22.04"]
    assert hp("job", "submit", *options, "--follow", "--", 'cat small*; echo " ${#TOKEN}"').stdout.endswith("small 4\n")
    (folder / "sweep.yaml").write_text("name: rates\ncommand: echo {lr}\ngrid: {lr: [1, 2]}\n")
    hp("sweep", "sweep.yaml", "--wait")
    assert "rates" in hp("job", "list", "--all").stdout
    assert "ubuntu" in hp("image", "list").stdout

    hp("data", "push", "code", "/fsx/dataset/code")
    hp("data", "warm", "/fsx/dataset/code")
    hp("data", "status", "/fsx/dataset/code")
    hp("down", "--yes")
    hp("data", "pull", "/fsx/ubuntu/large", "saved")
    assert (folder / "saved").read_bytes() == large
