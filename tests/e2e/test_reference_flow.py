"""The commands of the README and of the tutorial, as they are written there."""

import json
import os
import pty
import re
import shlex
import shutil
import termios
from pathlib import Path

import pytest

from hyperpod.names import data_bucket

ROOT = Path(__file__).parents[2]
TOKEN = "hf_" + "s3cr3t" * 6


def documented(page, blocks):
    text = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[:blocks])
    return [shlex.split(line, comments=True) for line in text.splitlines()]


def type_the_token(sandbox, argv, folder):
    leader, follower = pty.openpty()
    # In a session of its own, the prompt reads this terminal and not that of whoever runs the tests.
    with sandbox.popen(*argv, cwd=folder, stdin=follower, start_new_session=True) as run:
        sandbox.wait_for(lambda: run.poll() is not None or not termios.tcgetattr(follower)[3] & termios.ECHO)
        os.write(leader, f"{TOKEN}\n".encode())
        log, said = run.communicate()
    os.close(leader)
    os.close(follower)
    assert run.returncode == 0, said + log
    return log


@pytest.mark.parametrize(
    ("name", "page", "blocks"),
    [("readme", "README.md", 1), pytest.param("tutorial", "docs/tutorial.md", None, marks=pytest.mark.full)],
)
def test_the_documented_flow_leaves_a_checkpoint_in_the_bucket(sandbox, tmp_path, name, page, blocks):
    for part in ("train", "validation"):
        (tmp_path / "tokenized_dataset" / part).mkdir(parents=True)
        (tmp_path / "tokenized_dataset" / part / "data.arrow").write_bytes(os.urandom(1000))
    sandbox.run("tar", "cf", "tokenized_dataset.tar", "tokenized_dataset", cwd=tmp_path)
    shutil.copy(ROOT / "examples/reference/llama3-8b-lora.yaml", tmp_path)

    for argv in documented(page, blocks):
        argv = [name if word == "llama" else word for word in argv]  # other tests share the account
        if argv[1] == "recipe":
            assert "checked meta-llama/Meta-Llama-3-8B on 4 GPUs" in type_the_token(sandbox, argv, tmp_path)
        else:
            sandbox.run(*argv, *["--yes"] * (argv[1] in ("up", "down")), cwd=tmp_path)

    s3, bucket = sandbox.client("s3"), data_bucket("123456789012", "us-west-2", name)
    keys = list(s3.get_paginator("list_objects_v2").paginate(Bucket=bucket).search("Contents[].Key"))
    contents = {key: s3.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys}
    (checkpoint,) = (json.loads(body) for key, body in contents.items() if key.endswith("checkpoints/node-0.json"))
    trainer, model = checkpoint["recipe"]["trainer"], checkpoint["recipe"]["model"]
    assert (trainer["num_nodes"], trainer["devices"], model["shard_degree"], model["train_batch_size"]) == (1, 4, 4, 1)
    assert [key for key, body in contents.items() if TOKEN.encode() in body] == []
    assert [key for key in keys if key.endswith(".sqsh") or ".cache/hyperpod-kit" in key] == []
