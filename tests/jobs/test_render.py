"""To accept a change of the renderer, delete the recorded file: the test writes it anew, and fails that once."""

import subprocess
from pathlib import Path

import pytest

from hyperpod.errors import UsageError
from hyperpod.jobs.checks import check_job
from hyperpod.jobs.plan import job_name, plan_job, plan_pipeline, plan_sweep
from hyperpod.jobs.spec import Container, JobSpec, Pipeline, Script, Sweep

HOOK = "https://hooks.example.com/T0/B0/s3cr3t"
EXISTING = """\
#!/bin/bash
#SBATCH -N 2 --exclusive   # whole nodes
#SBATCH --job-name "my run"
#SBATCH --output=/fsx/ubuntu/log-%j.out
srun -l bash train_script.sh
#SBATCH --nodes=99
"""
IMAGE = Container("/fsx/images/torch.sqsh", ["/opt/dlami/nvme:/scratch"], "torch", root=True)
STAGES = [JobSpec("make data", name="prepare", cpus=16), JobSpec(["python", "train.py"], name="train", gpus=8)]
RECORDED = {
    "command": (plan_job, JobSpec(["python", "train.py", "--title", "it's $5"], env={"A": "b c"})),
    "torchrun": (
        plan_job,
        JobSpec(["torchrun", "train.py"], tag="lora", nodes=2, gpus=4, time="12h", resume=3, workdir=Path(".")),
    ),
    "mpirun": (plan_job, JobSpec(["mpirun", "./solve"], nodes=2, gpus=8, setup="make install")),
    "container": (plan_job, JobSpec("nvidia-smi", container=IMAGE, secrets=["HF_TOKEN"], notify=HOOK)),
    "existing": (plan_job, JobSpec(["--fast"], script=Script("train.sbatch", EXISTING), exclude_nodes=["c1"])),
    "sweep": (plan_sweep, Sweep(JobSpec(["train", "--lr={lr}"], name="rates"), [{"lr": "1e-3"}, {"lr": "1"}], 2)),
    "pipeline": (plan_pipeline, Pipeline("asr", STAGES, notify="arn:aws:sns:us-west-2:123456789012:jobs")),
}


@pytest.mark.parametrize("name", RECORDED)
def test_scripts_are_as_recorded(context, name):
    planner, work = RECORDED[name]
    script, path = planner(work, context()).scripts(), Path(__file__).parent / "recorded" / f"{name}.sbatch"
    if not path.exists():
        path.write_text(script)
        pytest.fail(f"recorded {path}: read it")
    assert script == path.read_text()
    subprocess.run(["bash", "-n", path], check=True)


def test_a_webhook_is_in_nothing_that_the_run_folder_holds(context):
    spec = JobSpec("true", notify=HOOK)
    assert "s3cr3t" not in repr((plan_job(spec, context()), spec))


def test_names_in_other_scripts_get_folders_of_their_own(context):
    assert len({plan_pipeline(Pipeline(name, STAGES), context()).root for name in ("学习", "评估", "job")}) == 3


def test_the_folder_of_a_scripts_own_log_is_made(context):
    plan = plan_job(JobSpec(script=Script("s", "#SBATCH -o logs/%j.out -e %x/err\ntrue"), workdir=Path(".")), context())
    assert plan.jobs[0]["outputs"] == [f"{plan.folder}/code/logs"]


def test_efa_is_asked_for_only_where_every_node_has_it(context):
    assert "FI_PROVIDER=efa" in plan_job(JobSpec("true", nodes=2, exclude_nodes=["c1"]), context()).scripts()
    assert "FI_PROVIDER" not in plan_job(JobSpec("true", nodes=2), context()).scripts()


def test_a_command_with_its_own_rendezvous_gets_none_of_ours(context):
    assert "PET_" not in plan_job(JobSpec(["torchrun", "--standalone", "t.py"], nodes=2), context()).scripts()


def test_a_scripts_own_container_options_move_to_srun(context):
    script = Script("s", "#!/bin/sh\n#SBATCH --container-image=nvcr.io\\#nvidia/pytorch\nnvidia-smi\n")
    text = plan_job(JobSpec(script=script), context()).scripts()
    assert "#SBATCH --container" not in text
    assert "'--container-image=nvcr.io#nvidia/pytorch'" in text


@pytest.mark.parametrize(
    ("spec", "name"),
    [
        (JobSpec(["python", "src/train.py"], tag="lora"), "lora-train"),
        (JobSpec("nvidia-smi -L"), "nvidia-smi"),
        (JobSpec(script=Script("a.sbatch", EXISTING)), "my run"),
        (JobSpec(script=Script("a.sbatch", EXISTING), name="mine"), "mine"),
    ],
)
def test_names_show_the_tag_first(spec, name):
    assert job_name(spec) == name


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (JobSpec(script=Script("s", "\n")), "is empty"),
        (JobSpec(script=Script("a\ntouch X\n#.sh", "true")), "cannot be a job's job-name"),
        (JobSpec(), "nothing to run"),
        (JobSpec("true", resume=1), "this job has none"),
        (JobSpec("true", resume=1, time="1m", grace=60), "leaves nothing"),
        (JobSpec("true", time="12:00"), "12h00m or 12m00s"),
        (JobSpec("true", time="soon"), "not a time limit"),
        (JobSpec("true", name="a\n#SBATCH -N9"), "cannot be a name"),
        (JobSpec("true", sbatch=["--comment='a\nb'"]), "not an sbatch option"),
        (JobSpec("true", env={"A B": "c"}), "must have a name like"),
        (JobSpec("true", env={"HF_TOKEN": "hf_" + "a" * 30}), "hp secret set HF_TOKEN"),
        (JobSpec("true", include_nodes="g1"), "takes a list"),
        (JobSpec("true", nodes=0), "at least 1"),
        (JobSpec("true", notify="ana@example.com"), "SNS topic"),
        (JobSpec(["a\0"]), "NUL"),
        (JobSpec("true", container=Container("/i.sqsh", ["/a,/b"])), "not a mount"),
        (JobSpec(script=Script("s", EXISTING), container=IMAGE), "calls srun itself"),
        (JobSpec(script=Script("s", "#SBATCH --comment='open\n")), "s:1: no closing quotation"),
    ],
)
def test_mistakes_are_named(context, spec, cause):
    def submit():
        check_job(spec)
        plan_job(spec, context())

    with pytest.raises(UsageError, match=cause):
        submit()
