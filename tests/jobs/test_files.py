from pathlib import Path

import pytest

import hyperpod
from hyperpod.errors import HyperPodError
from hyperpod.jobs.checks import check_sweep
from hyperpod.jobs.plan import plan_pipeline, plan_sweep

EXAMPLES = Path(__file__).parents[2] / "examples/jobs"


@pytest.fixture
def file(tmp_path):
    def write(text, name="work.yaml"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return write


def test_values_stay_as_typed_in_a_file_saved_on_windows(file):
    text = "\ufeffcommand: [run, 08, no]  \r\ntime: 12:00:00\r\ngpus: 4\r\nenv: {PY: 3.10}\r\ngrid: {lr: [1e-3, 0.10]}"
    sweep = hyperpod.load_sweep(file(text))
    assert (sweep.job.command, sweep.job.time, sweep.job.gpus) == (["run", "08", "no"], "12:00:00", 4)
    assert (sweep.job.env, sweep.configurations) == ({"PY": "3.10"}, [{"lr": "1e-3"}, {"lr": "0.10"}])


def test_flags_override_a_file_whose_paths_start_from_its_folder(file, tmp_path):
    (tmp_path / "src").mkdir()
    file("\ufeff#!/bin/sh\r\necho hi\r\n", "src/go.sh")
    path = file("script: src/go.sh\nworkdir: .\nnodes: 2\nenv: {A: 1, B: 2}\n")
    spec = hyperpod.load_job(path, {"nodes": 3, "env": {"B": "3"}})
    assert spec.script == hyperpod.Script("src/go.sh", "#!/bin/sh\necho hi\n", in_workdir=True)
    assert (spec.name, spec.workdir, spec.nodes, spec.env) == ("work", tmp_path, 3, {"A": "1", "B": "3"})


def test_scripts_of_one_name_from_outside_the_workdir_stay_apart(file, tmp_path, context):
    for stage in ("a", "b"):
        (tmp_path / stage).mkdir()
        file(f"echo {stage}", f"{stage}/run.sh")
    path = file("workdir: src\nstages: [{name: a, script: a/run.sh}, {name: b, script: b/run.sh}]")
    files = plan_pipeline(hyperpod.load_pipeline(path), context()).files
    assert (files["stage-a/run.sh"], files["stage-b/run.sh"]) == ("echo a\n", "echo b\n")


@pytest.mark.parametrize(("text", "launch"), [("srun python t.py", "once"), ("torchrun t.py # no srun", None)])
def test_a_command_whose_script_calls_srun_starts_once(file, text, launch):
    file(text, "train.sh")
    assert hyperpod.load_job(file("command: bash train.sh\nworkdir: .\nnodes: 2")).launch == launch


def test_each_entry_of_a_list_runs_with_the_whole_grid(file):
    sweep = hyperpod.load_sweep(file("command: x\nlist: [{m: a}, {m: b}]\ngrid: {s: [1, 2]}\n"))
    assert [c["m"] + c["s"] for c in sweep.configurations] == ["a1", "a2", "b1", "b2"]


def test_a_configuration_keeps_its_folder_when_the_grid_grows_or_is_reordered(context):
    def folders(**axes):
        sweep = hyperpod.Sweep(hyperpod.JobSpec("x", name="s"), hyperpod.grid(**axes))
        return set(plan_sweep(sweep, context()).sweep["configurations"])

    assert folders(lr=["a/b", "a b"], seed=[1]) < folders(seed=range(3), lr=["a b", "a/b"])
    assert len(folders(lr=["a/b", "a b"])) == 2


def test_stages_inherit_the_top_and_can_be_cut(file):
    pipeline = hyperpod.load_pipeline(
        file("time: 1h\nstages: [{name: a, command: x}, {name: b, command: y, time: 2h}]")
    )
    assert [(stage.name, stage.time) for stage in pipeline.stages] == [("a", "1h"), ("b", "2h")]
    assert [stage.name for stage in pipeline.between("b").stages] == ["b"]
    assert [stage.name for stage in pipeline.between(last="a").stages] == ["a"]
    with pytest.raises(HyperPodError, match="comes after"):
        pipeline.between("b", "a")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("command: x\ngrid: {a: [1]}\ngpu: 4\nnodes: two\n", r"(?s):3.*did you mean 'gpus'.*:4.*whole number"),
        ("command: x\n", "no configurations"),
        ("command: x {lrr}\ngrid: {lr: [1]}\n", "did you mean {lr}"),
        ("command: x\nlist: [{a: 1}, {b: 1}]\n", "differ in having a, b"),
        ("command: x\ngrid: {a-b: [1], a_b: [1]}\n", "distinct"),
        ("command: x\nscript: y\ngrid: {a: [1]}\n", "not both"),
        ("command: x\nroot: true\ngrid: {a: [1]}\n", "there is no image"),
        ("command: x\ngrid:\n" + "".join(f"  k{n}: [1, 2, 3]\n" for n in range(20)), "3,486,784,401 configurations"),
    ],
)
def test_mistakes_are_named(file, text, cause):
    with pytest.raises(HyperPodError, match=cause):
        check_sweep(hyperpod.load_sweep(file(text)))


def test_the_manual_shows_the_examples_as_they_are():
    manual = (EXAMPLES.parents[1] / "docs/jobs.md").read_text()
    for name in ("job.yaml", "sweep.yaml", "pipeline.yaml", "submit.py"):
        assert (EXAMPLES / name).read_text() in manual


def test_a_program_may_override_with_a_number_of_gpus_and_a_path_as_text(file, tmp_path):
    file("echo hi", "go.sh")
    spec = hyperpod.load_job(file("script: go.sh"), {"gpus": 4, "workdir": str(tmp_path)})
    assert (spec.gpus, spec.workdir, spec.script.in_workdir) == (4, tmp_path, True)
