"""Jobs on real Slurm. GPUs, pyxis and --auto-resume are the sandbox's stand-ins."""

import contextlib
import http.server
import json
import shutil
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import pytest

import hyperpod
from hyperpod import JobSpec
from hyperpod.access import openssh
from hyperpod.access.connection import Connection
from hyperpod.access.ssm import Unreachable

EXAMPLES = Path(__file__).parents[2] / "examples/jobs"


@pytest.fixture
def api(cluster, inside):
    return hyperpod.connect(file=cluster.file)


@contextlib.contextmanager
def webhook(cluster):
    """Yields its URL and the texts that it has received."""
    texts = []

    class Hook(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            texts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Hook) as server, contextlib.ExitStack() as stack:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        stack.callback(server.shutdown)
        for machine in cluster.machines():
            stack.enter_context(machine.reaching(server.server_port))
        yield f"http://127.0.0.1:{server.server_port}/{uuid.uuid4().hex}", texts


def await_notice(api, job):
    """Once the notice's own job has ended, nothing is left that could post another."""
    receipts = api.connection.run(["sh", "-c", 'cat "$1"/run.json || cat "$1"/../run.json', "sh", job.folder]).stdout
    return api.job(json.loads(receipts)["notice"]["job"]).wait(120)


def unique(name):
    return f"{name}-{uuid.uuid4().hex[:6]}"


def test_a_two_node_job_gets_its_rendezvous_and_its_own_local_disk(cluster):
    setup = 'mkdir "$HP_LOCAL_DIR/bin"; printf \'#!/bin/sh\necho "built on $(hostname)"\' > "$HP_LOCAL_DIR/bin/tool"'
    command = 'tool; echo "rank $NODE_RANK of $PET_NNODES x $PET_NPROC_PER_NODE at $MASTER_ADDR over $FI_PROVIDER"'
    command += '; cat "$HP_HOSTFILE"; echo "$HP_LOCAL_DIR"'
    options = ["--nodes", "2", "--gpus", "L40S:1", "--setup", f'{setup}; chmod +x "$HP_LOCAL_DIR/bin/tool"']
    job, *lines = cluster.hp("job", "submit", *options, "--follow", "--", command).stdout.splitlines()
    hosts = sorted(machine.hostname for machine in cluster.machines("workers"))
    ranks = sorted(line for line in lines if line.startswith("rank"))
    assert any(ranks == [f"rank {rank} of 2 x 1 at {host} over efa" for rank in (0, 1)] for host in hosts)
    for machine in cluster.machines("workers"):
        assert (lines.count(f"built on {machine.hostname}"), lines.count(f"{machine.hostname} slots=1")) == (1, 2)
        assert f"/opt/dlami/nvme/tmp/hp-job-{job}" in lines
        assert machine.run(["test", "-e", f"/opt/dlami/nvme/tmp/hp-job-{job}"], check=False).returncode == 1


def test_one_nodes_failure_stops_the_others_and_is_the_jobs_status(api):
    job = api.submit(JobSpec('[ "$NODE_RANK" = 0 ] || exit 5; sleep 999', nodes=2))
    assert job.wait(60).exit_status == 5


def test_an_existing_script_keeps_its_options_arguments_and_status_and_leaks_no_secret(cluster, api, tmp_path):
    token, out = unique("hf_s3cr3t"), f"/fsx/ubuntu/{unique('own')}.out"
    cluster.hp("secret", "set", "SCRIPT_TOKEN", input=f"{token}\r\n")
    text = f"""#!/bin/bash
#SBATCH -N 2 --job-name="old script"
#SBATCH --output={out}
printf '<%s>\\n' "$@" "$SLURM_JOB_NAME" "length ${{#SCRIPT_TOKEN}} $SCRIPT_TOKEN"
srun --output {out} sh -c 'echo step on a node'
exit 7
"""
    (tmp_path / "old.sbatch").write_bytes(text.replace("\n", "\r\n").encode())
    arguments = ["two words", 'it\'s "$(id)" `x`', "--flag=*"]
    script = ["job", "submit", tmp_path / "old.sbatch", "--secret", "SCRIPT_TOKEN"]
    result = cluster.hp(*script, "--follow", "--", *arguments, check=False)
    job, *lines = result.stdout.splitlines()
    shown = [f"<{text}>" for text in (*arguments, "old script", f"length {len(token)} ***")]
    assert (result.returncode, sorted(lines)) == (7, sorted([*shown, "step on a node", "step on a node"]))
    assert api.read_file(out).splitlines() == lines
    everywhere = f"sacct -j {job} -o SubmitLine%500; scontrol show job {job}; cat {api.job(job).folder}/*; true"
    assert token.encode() not in api.connection.run(["sh", "-c", everywhere]).stdout
    assert cluster.node_exec("login", "stat", "-c%a", "/fsx/ubuntu/.hyperpod/secrets").stdout == "700\n"
    assert "SCRIPT_TOKEN" not in cluster.hp("secret", "list", "--user", "ana").stdout
    cluster.hp("secret", "rm", "SCRIPT_TOKEN")
    assert "hp secret set SCRIPT_TOKEN" in cluster.hp(*script, check=False).stderr


def test_the_examples_run_and_results_reach_the_bucket(cluster, sandbox):
    with ThreadPoolExecutor() as pool:
        python = pool.submit(cluster.run, "python", EXAMPLES / "submit.py")
        sweep = pool.submit(cluster.hp, "sweep", EXAMPLES / "sweep.yaml", "--wait")
        result = cluster.hp("job", "submit", EXAMPLES / "job.yaml", "--follow", "--user", "ana")
    assert "y = 3.00x + 1.00" in result.stdout
    assert python.result().stdout.startswith("COMPLETED ip-")
    assert "4 done" in sweep.result().stderr
    listed = json.loads(cluster.hp("job", "list", "--json", "--user", "ana").stdout)
    (job,) = (job for job in listed if job["id"] == result.stdout.split()[0])
    assert (job["name"], job["state"], job["user"]) == ("demo-train", "COMPLETED", "ana")
    s3 = sandbox.client("s3")
    (bucket,) = (b["Name"] for b in s3.list_buckets()["Buckets"] if b["Name"].startswith("hyperpod-shared-data"))
    sandbox.wait_for(
        lambda: s3.list_objects_v2(Bucket=bucket, Prefix=f"{job['folder'][1:]}/checkpoints/model")["KeyCount"]
    )


def test_node_choice_and_refusals(cluster, api):
    first, second = (machine.hostname for machine in cluster.machines("workers"))
    jobs = [api.submit(JobSpec("hostname", **{key: [first]})) for key in ("include_nodes", "exclude_nodes")]
    name = unique("never")
    for wrong, cause in [
        ({"include_nodes": ["ip-1"]}, "no node ip-1"),
        ({"nodes": 2, "exclude_nodes": [first]}, "has 1 that fit"),
        ({"gpus": 8}, "is 4"),
        ({"gpus": 1, "gpu_type": "H100"}, "it has L40S"),
        ({"sbatch": ["--no-such-option"]}, "no-such-option"),
    ]:
        with pytest.raises(hyperpod.HyperPodError, match=cause):
            api.submit(JobSpec("true", name=name, **wrong))
    assert name not in [status.name for status in api.jobs()]
    assert ["".join(job.follow()) for job in jobs] == [f"{first}\n", f"{second}\n"]


def test_a_reply_that_is_lost_never_submits_twice(api, monkeypatch):
    spec, call, losses = JobSpec("true", name=unique("once")), Connection.call, [5]

    def lossy(self, function, *arguments, **keywords):
        reply = call(self, function, *arguments, **keywords)
        if function.__name__ == "submit" and losses[0]:
            losses[0] -= 1
            raise Unreachable("the connection was lost")
        return reply

    monkeypatch.setattr(Connection, "call", lossy)
    monkeypatch.setattr("hyperpod.jobs.submission.RESEND_PAUSES", (0.01, 0.01, 0.01))
    with pytest.raises(Unreachable, match="will not queue a second copy"):
        api.submit(spec)
    with monkeypatch.context() as offline:  # a try that fails before it sends anything must not forget the first
        offline.setattr("hyperpod.jobs.submission._stage", Mock(side_effect=Unreachable("still offline")))
        with pytest.raises(Unreachable, match="still offline"):
            api.submit(spec)
    job = api.submit(spec)
    assert [status.id for status in api.jobs(last=1000) if status.name == spec.name] == [job.id]
    assert api.submit(spec).id != job.id


def test_a_log_is_followed_through_a_dropped_connection(cluster, inside, monkeypatch, tmp_path):
    monkeypatch.setenv("HP_HOME", str(tmp_path))  # a login of its own to drop
    api = hyperpod.connect(file=cluster.file)
    job = api.submit(JobSpec('echo é1; until [ -e "$HP_RUN_DIR/go" ]; do sleep 0.1; done; echo é2; exit 3'))
    pieces = job.follow()
    first = next(pieces)
    assert openssh.control(api.connection._master, "exit")
    cluster.node_exec("login", "touch", f"{job.folder}/go")
    assert (first + "".join(pieces)).split("\n")[:2] == ["é1", "é2"]
    assert (job.wait().exit_status, job.logs().count("é")) == (3, 2)
    openssh.control(api.connection._master, "exit")


def test_a_half_failed_sweep_reruns_only_the_failures(cluster, api, tmp_path):
    name, file = unique("half"), tmp_path / "sweep.yaml"
    command = f'echo ran; [ {{size}} = "a b" ] || [ -e /fsx/ubuntu/{name} ]'
    file.write_text(
        f"name: {name}\ncommand: '{command}'\ngrid: {{size: [a b, $(id)], lr: [1e-3, 0.10]}}\nparallel: 3\n"
    )
    with webhook(cluster) as (url, texts):
        assert cluster.hp("sweep", file, "--wait", "--notify", url, check=False).returncode == 1
        cluster.sandbox.wait_for(lambda: texts)
    assert texts == [f"Sweep {name} on shared failed: 2 done, 2 failed\nResults: /fsx/results/{name}"]
    ledger = json.loads(api.read_file(f"/fsx/results/{name}/ledger.json"))
    assert [entry["state"] for entry in ledger["configurations"]] == ["done", "done", "failed", "failed"]
    cluster.node_exec("login", "touch", f"/fsx/ubuntu/{name}")
    assert "queued 2" in cluster.hp("sweep", file, "--wait").stderr
    sweep = hyperpod.load_sweep(file)
    assert [api.job(entry.job).logs().count("ran\n") for entry in api.ledger(sweep)] == [1, 1, 2, 2]
    assert api.sweep(sweep) == []
    with pytest.raises(hyperpod.HyperPodError, match="another command"):
        api.sweep(hyperpod.load_sweep(file, {"command": "true"}))


def test_a_sweep_longer_than_slurms_arrays_is_queued_once_and_cancelled_by_name(api):
    spec = JobSpec("true", name=unique("long"), sbatch=["--hold"])
    sweep = hyperpod.Sweep(spec, hyperpod.grid(a=range(101), b=range(10)))
    assert [job.status().tasks for job in api.sweep(sweep)] == [{"PENDING": 1001}, {"PENDING": 9}]
    assert api.sweep(sweep) == []
    with pytest.raises(hyperpod.HyperPodError, match="another command"):
        api.sweep(hyperpod.Sweep(JobSpec("false", name=spec.name), sweep.configurations))
    (added,) = api.sweep(hyperpod.Sweep(spec, [{"a": "new", "b": "0"}]))
    assert [len(status.tasks) for status in api.cancel(api.find(spec.name))] == [1, 1, 1]
    assert added.wait().state == "CANCELLED"
    assert [entry.state for entry in api.ledger(sweep)] == ["waiting"]


def test_a_three_stage_pipeline_runs_whole_or_in_part(cluster, tmp_path):
    file, tag = shutil.copytree(EXAMPLES, tmp_path / "code") / "pipeline.yaml", unique("t")
    whole = cluster.hp("pipeline", file, "--tag", tag, "--follow").stdout
    assert whole.index("y = 3.00x + 1.00") < whole.index('"step": 400')
    part = cluster.hp("pipeline", file, "--tag", tag, "--from", "score", "--follow").stdout
    assert ('"step": 400' in part, "attempt" in part) == (True, False)


def test_a_failed_stage_cancels_those_after_it_with_one_notice(cluster, api):
    stages = [JobSpec("exit 3", name="a"), JobSpec("true", name="b"), JobSpec("true", name="c")]
    with webhook(cluster) as (url, texts):
        jobs = api.pipeline(hyperpod.Pipeline(name := unique("broken"), stages, notify=url))
        assert await_notice(api, jobs[0]).exit_status == 0
    assert [job.status().state for job in jobs] == ["FAILED", "CANCELLED", "CANCELLED"]
    assert [text.split("\n")[0] for text in texts] == [
        f"Pipeline {name} on shared failed with exit status 3 in stage {name}-a ({jobs[0].id})"
    ]
    assert url.encode() not in api.connection.run(["sh", "-c", f"find /fsx/results/{name} -type f | xargs cat"]).stdout


def test_a_job_cancelled_while_pending_gives_one_notice_whoever_cancels_it(cluster, api):
    with webhook(cluster) as (url, texts):
        jobs = [api.submit(JobSpec("true", sbatch=["--begin=now+1hour"], notify=url)) for _ in range(2)]
        assert "delayed by --begin" in cluster.hp("job", "list").stdout
        cluster.hp("job", "cancel", jobs[0].id)
        api.connection.run(["scancel", jobs[1].id])
        for job in jobs:
            await_notice(api, job)
    assert sorted(text.split("\n")[0] for text in texts) == sorted(
        f"Job true ({j.id}) on shared was cancelled" for j in jobs
    )
    assert cluster.hp("job", "wait", jobs[0].id, check=False).returncode == 143


def test_a_notice_goes_to_an_sns_topic(sandbox, api):
    sns, sqs = sandbox.client("sns"), sandbox.client("sqs")
    topic, queue = sns.create_topic(Name="jobs")["TopicArn"], sqs.create_queue(QueueName="jobs")["QueueUrl"]
    sns.subscribe(TopicArn=topic, Protocol="sqs", Endpoint=topic.replace(":sns:", ":sqs:"))
    job = api.submit(JobSpec("true", notify=topic))
    assert await_notice(api, job).exit_status == 0
    (message,) = sqs.receive_message(QueueUrl=queue, MaxNumberOfMessages=10)["Messages"]
    assert json.loads(message["Body"])["Subject"] == f"Job true ({job.id}) on shared finished"


def test_a_container_job_runs_inside_with_its_mounts_or_not_at_all(cluster, api):
    image = f"/fsx/ubuntu/{unique('image')}.sqsh"
    with pytest.raises(hyperpod.HyperPodError, match=f"the image {image} does not exist"):
        api.submit(JobSpec("true", container=hyperpod.Container(image)))
    cluster.node_exec("workers", "enroot", "import", "-o", image, "docker://ubuntu:22.04", user="ubuntu")
    command = 'id -u; ls -d /fsx/dataset /scratch; touch "$HP_CHECKPOINT_DIR/a"; test ! -e /opt/slurm'
    options = ["--image", image, "--root", "--mount", "/opt/dlami/nvme:/scratch", "--follow"]
    job, *lines = cluster.hp("job", "submit", *options, "--", command).stdout.splitlines()
    assert lines[-3:] == ["0", "/fsx/dataset", "/scratch"]
    # The same script with pyxis's options lost, as when a node has not loaded it.
    again = f"sed '/^ *--container-/d' {api.job(job).folder}/job.sbatch | sbatch --parsable"
    assert api.job(api.connection.run(["sh", "-c", again]).stdout.decode().strip()).wait().exit_status == 1
    assert "pyxis did not start the container" in api.job(job).logs()
    cluster.node_exec("workers", "rm", image)


HARSH = """\
name: harsh
region: us-west-2
groups:
  - {name: controller, role: controller, type: ml.c5.xlarge}
  - {name: workers, role: worker, type: ml.g6e.12xlarge, count: 4}
"""


class Harsh:
    """What takes a minute or breaks nodes, each on nodes of its own so that all can wait together."""

    def __init__(self, cluster, url):
        self.api, self.url = hyperpod.connect(cluster.name, region="us-west-2"), url
        self.cluster, self.machines = cluster, cluster.machines("workers")
        self.names = [machine.hostname for machine in self.machines]

    def submit(self, command, on=slice(1), **options):
        return self.api.submit(JobSpec(command, workdir=EXAMPLES, include_nodes=self.names[on], **options))

    def outlives_its_time_limit(self):
        # The shell and its EXIT trap stand for torchrun and wrapper scripts, which a plain SIGUSR1 would kill.
        command = "trap 'echo left' EXIT; python3 train.py --steps 124 --pause 0.5"
        job = self.submit(command, name="long", time="1m", resume=2, notify=self.url)
        log = "".join(job.follow())
        saved = log.split("attempt 2 starts at step ")[1].split()[0]
        assert (int(saved) > 40, f"saved step {saved}\nleft\n" in log, "finished at step 124" in log) == (True,) * 3
        assert (job.wait().state, await_notice(self.api, job).exit_status) == ("COMPLETED", 0)

    def runs_out_of_tries(self):
        job = self.submit("python3 train.py --steps 9999 --pause 0.1", time="1m", grace=56, resume=1)
        assert (job.wait().exit_status, job.logs().count(" starts at step ")) == (124, 2)

    def is_not_resumed_after_a_real_failure(self):
        script = hyperpod.Script("s.sbatch", "#!/bin/bash\n#SBATCH -t 1\ntrap 'exit 9' USR1\nsleep 99 &\nwait\n")
        job = self.submit((), script=script, grace=56, resume=3)
        assert (job.wait().exit_status, "attempt 2" in job.logs()) == (9, False)

    def times_out(self):
        job = self.submit("sleep 999", name="slow", time="1m", notify=self.url)
        assert (job.wait().state, await_notice(self.api, job).exit_status) == ("TIMEOUT", 0)
        assert '"ending": "TIMEOUT"' in self.api.read_file(f"{job.folder}/events.jsonl")

    def finishes_from_its_checkpoint_when_its_node_is_killed(self):
        job = self.submit("python3 train.py --steps 60 --pause 0.1", slice(1, 4), name="moved", notify=self.url)
        host = self.cluster.sandbox.wait_for(lambda: job.status().nodes)
        victim = self.names.index(host)
        lost = self.submit(
            "echo up; sleep 999", slice(victim, victim + 1), name="lost", sbatch=["--no-requeue"], notify=self.url
        )
        self.cluster.sandbox.wait_for(lambda: "saved step 20" in job.logs() and lost.logs())
        self.machines[victim].kill()
        assert (job.wait().state, lost.wait().state) == ("COMPLETED", "NODE_FAIL")
        assert "attempt 1 starts at step 0" in job.logs()
        assert int(job.logs().split("attempt 2 starts at step ")[1].split()[0]) >= 20
        assert [await_notice(self.api, one).exit_status for one in (job, lost)] == [0, 0]
        self.is_requeued_when_it_crashes_on_a_failed_node(host)
        self.is_requeued_when_it_crashes_because_a_peer_died(host)

    def is_requeued_when_it_crashes_on_a_failed_node(self, dead):
        """As when HyperPod's health agent finds a bad GPU."""
        flag = 'sudo /opt/slurm/bin/scontrol update node="$SLURMD_NODENAME" state=fail reason=GPU; exit 1'
        spec = JobSpec(f'[ "$HP_ATTEMPT" = 2 ] || {{ {flag}; }}', gpus=1, exclude_nodes=[self.names[0], dead])
        assert self.api.submit(spec).wait().state == "COMPLETED"
        (failed,) = (node.name for node in self.api.nodes() if node.reason == "GPU")
        self.api.connection.run(["sudo", "/opt/slurm/bin/scontrol", "update", f"node={failed}", "state=resume"])

    def is_requeued_when_it_crashes_because_a_peer_died(self, dead):
        """As NCCL does, long before Slurm marks the node down."""
        crash = 'echo "$NODE_RANK $SLURMD_NODENAME"; until [ -e "$HP_RUN_DIR/crash" ]; do sleep 0.1; done; exit 1'
        job = self.api.submit(
            JobSpec(f'[ "$HP_ATTEMPT" = 2 ] || {{ {crash}; }}', nodes=2, exclude_nodes=[dead, self.names[0]])
        )
        self.cluster.sandbox.wait_for(lambda: job.logs().count("\n") == 2)
        peer = dict(map(str.split, job.logs().splitlines()))["1"]
        self.machines[self.names.index(peer)].kill()
        self.cluster.node_exec("controller", "touch", f"{job.folder}/crash")
        self.cluster.sandbox.wait_for(lambda: job.status().state == "PENDING")

    def explains_a_request_for_gres(self):
        with pytest.raises(hyperpod.HyperPodError, match=r"(?s)no GRES.*--gpus 1"):
            self.submit((), script=hyperpod.Script("s", "#SBATCH --gres=gpu:A100:1\ntrue\n"))
        assert "#SBATCH --exclusive\n" in self.api.preview(JobSpec("true", gpus=1))


@pytest.mark.full
def test_jobs_survive_dead_nodes_and_time_limits_on_a_cluster_without_gres(new_cluster, inside):
    cluster = new_cluster(HARSH)
    strip = "sed -i 's/ Gres=[^ ]*//' /opt/slurm/etc/slurm.conf; : > /opt/slurm/etc/gres.conf; scontrol reconfigure"
    cluster.node_exec("controller", "bash", "-lc", strip)
    with webhook(cluster) as (url, texts), ThreadPoolExecutor(6) as pool:
        harsh = Harsh(cluster, url)
        cluster.sandbox.wait_for(lambda: all(node.usable and not node.gpus for node in harsh.api.nodes()))
        scenarios = [
            harsh.times_out,
            harsh.outlives_its_time_limit,
            harsh.runs_out_of_tries,
            harsh.is_not_resumed_after_a_real_failure,
            harsh.finishes_from_its_checkpoint_when_its_node_is_killed,
            harsh.explains_a_request_for_gres,
        ]
        for future in [pool.submit(scenario) for scenario in scenarios]:
            future.result()
    cluster.hp("pause", "--yes", "--force")
    assert "paused or scaled to zero: workers" in cluster.hp("job", "submit", "--", "true", check=False).stderr
    endings = sorted((text.split()[1], text.split("\n")[0].partition(" on harsh ")[2]) for text in texts)
    assert endings == [
        ("long", "finished"),
        ("lost", "died with its node"),
        ("moved", "finished"),
        ("slow", "timed out"),
    ]
