import json
import os
import pty

import boto3
import pytest
from botocore.exceptions import ClientError


def images(cluster):
    return {image["name"]: image for image in json.loads(cluster.hp("image", "list", "--json").stdout)}


def on_disk(cluster, text):
    found = cluster.node_exec("controller", "grep", "-rlFs", text, "/fsx", "/var/log/slurm", check=False)
    return found.stdout.split()


def test_a_job_imports_its_image_once_on_a_worker_and_runs_inside_it(cluster):
    first = cluster.hp(
        "job", "submit", "--image", "once:1", "--follow", "--", "cat /etc/os-release; ls -d /fsx/results"
    )
    assert "a stand-in for registry-1.docker.io/library/once:1" in first.stdout
    assert "importing docker.io/library/once:1 as once-1" in first.stderr
    again = cluster.hp("image", "import", "docker.io/library/once:1")
    assert again.stdout == "/fsx/images/once-1.sqsh\n"
    ran_on = cluster.hp("ssh", "--", "sacct -nXP --name=import-once-1 -o NodeList").stdout.split()
    assert len(ran_on) == 1
    assert ran_on[0] in [machine.hostname for machine in cluster.machines("workers")]
    assert "did you mean once-1?" in cluster.hp("job", "submit", "--image", "once1", "--", "true", check=False).stderr


def test_an_import_that_fails_midway_leaves_no_file(cluster):
    failed = cluster.hp("image", "import", "half:broken", check=False)
    assert failed.returncode == 1
    assert "No space left on device" in failed.stderr
    assert "half" not in cluster.node_exec("controller", "ls", "-A", "/fsx/images").stdout


def test_a_private_image_asks_for_its_key_which_stays_in_the_secrets_folder(cluster):
    refused = cluster.hp("image", "import", "nvcr.io/team/private:1", check=False)
    assert "hp secret set NGC_API_KEY" in refused.stderr
    cluster.hp("secret", "set", "NGC_API_KEY", input="nvapi-0123456789")
    cluster.hp("image", "import", "nvcr.io/team/private:1")
    assert on_disk(cluster, "nvapi-0123456789") == ["/fsx/ubuntu/.hyperpod/secrets/NGC_API_KEY"]
    cluster.hp("secret", "rm", "NGC_API_KEY")


def test_nodes_may_pull_from_ecr_and_never_push(cluster, sandbox):
    keys = cluster.machines("workers")[0].hardware.environment
    session = boto3.Session(*(keys[f"AWS_{name}"] for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN")))
    ecr = session.client("ecr", "us-west-2", endpoint_url=sandbox.url)
    assert ecr.get_authorization_token()["authorizationData"]
    with pytest.raises(ClientError, match="AccessDenied"):
        ecr.put_image(repositoryName="model", imageManifest="{}")


def test_what_root_installs_in_a_shell_outlives_it_and_is_not_removed_lightly(cluster):
    leader, follower = pty.openpty()
    argv = ["hp", "image", "shell", "base:1", "--root", "--save", "with-tool"]
    with cluster.sandbox.popen(*argv, cwd=cluster.folder, stdin=follower, stdout=follower) as shell:
        os.write(leader, b"echo $(id -u) $(tty) >/usr/local/installed; exit\n")
        shell.communicate()
    os.close(leader)
    os.close(follower)
    assert cluster.hp("image", "shell", "with-tool", "--", "cat /usr/local/installed").stdout.startswith("0 /dev/pts/")
    assert "--overwrite" in cluster.hp("image", "shell", "base-1", "--save", "with-tool", check=False).stderr

    job = cluster.hp("job", "submit", "--image", "with-tool", "--sbatch=--hold", "--", "true").stdout.strip()
    assert f"needed by job {job}" in cluster.hp("image", "rm", "with-tool", "--yes", check=False).stderr
    cluster.hp("job", "cancel", job)
    assert cluster.hp("image", "rm", "with-tool", check=False).returncode == 2
    cluster.hp("image", "rm", "with-tool", "base-1", "--yes")
    assert not {"with-tool", "base-1"} & images(cluster).keys()


@pytest.mark.alone
def test_a_second_generation_recipe_is_checked_first_and_then_runs_on_two_nodes(cluster, tmp_path):
    file = tmp_path / "sft.yaml"
    text = "recipe: llmft_llama3_1_8b_instruct_seq4k_gpu_sft_lora\nmodel: Qwen/Qwen3-4B\ntrain: /fsx/sft data.jsonl\n"
    file.write_text(text)
    assert "warning: the training data" in cluster.hp("recipe", "run", file, "--dry-run").stderr
    assert "error: the training data" in cluster.hp("recipe", "run", file, check=False).stderr
    cluster.node_exec("controller", "cp", "/etc/hostname", "/fsx/sft data.jsonl")

    file.write_text(text + "overrides: {recipes.trainer.max_stpes: 1}")
    assert "Could not override 'recipes.trainer.max_stpes'" in cluster.hp("recipe", "run", file, check=False).stderr
    assert "hyperpod-recipes-llmft-v1.0.0" not in images(cluster)

    file.write_text(text)
    assert cluster.hp("recipe", "run", file, "--nodes", "2").stdout.count("checked Qwen/Qwen3-4B on 8 GPUs") == 2
    listed = json.loads(cluster.hp("recipe", "list", "--json").stdout)
    assert [(entry["launcher"], entry["note"]) for entry in listed] == [
        ("v1.1.0", "1 ml.g6e.12xlarge"),
        ("v2.0.9", "1 ml.g6e.12xlarge"),
    ]


def test_slurm_accepts_every_stage_of_the_espnet_settings(cluster):
    cluster.node_exec("controller", "mkdir", "/fsx/ubuntu/asr1", user="ubuntu")
    cluster.hp("espnet", ":asr1")
    conf = cluster.node_exec("controller", "cat", "/fsx/ubuntu/asr1/conf/slurm.conf").stdout
    options = {words[1]: " ".join(words[2:]) for line in conf.splitlines() if (words := line.split())[0] == "option"}
    for gpu, nodes in (("0", "1"), ("1", "1"), ("*", "*")):
        flags = f"{options[f'gpu={gpu}']} {options[f'num_nodes={nodes}']}".replace("$0", "2")
        answer = cluster.node_exec("controller", "bash", "-lc", f"sbatch --test-only {flags} --wrap true")
        assert "in partition ml.g6e.12xlarge" in answer.stderr
