import itertools
import subprocess

import pytest

from hyperpod.errors import HyperPodError
from hyperpod.onnode import espnet
from hyperpod.recipes.espnet import CMD_SH, SLURM_CONF, changed_files, choose_stages, slurm_conf

MIXED = {"ml.p5.48xlarge": 2, "ml.g5.xlarge": 4, "ml.c5.4xlarge": 2}


def flags(conf, **options):
    """What slurm.pl gives sbatch: an exact value beats `*`, and an option without a line is fatal."""
    lines = {}
    for kind, setting, *rest in (line.split() for line in conf.splitlines() if not line.startswith(("#", "command"))):
        key, value = setting.split("=")
        if kind == "default":
            assert key not in dict(lines.keys()), "a default must precede its options"
            options.setdefault(key, value)
        else:
            lines[key, value] = rest
    chosen = ((lines[(key, v) if (key, v) in lines else (key, "*")], v) for key, v in options.items())
    return sorted(flag.replace("$0", value) for rest, value in chosen for flag in rest)


def test_each_kind_of_stage_goes_to_the_nodes_that_suit_it(survey_of):
    conf = slurm_conf(choose_stages(survey_of(MIXED)))
    assert flags(conf, mem="4G") == ["--mem=4G", "--nodes=1", "--partition=ml.c5.4xlarge"]
    assert flags(conf, gpu="1") == ["--gres=gpu:1", "--nodes=1", "--partition=ml.g5.xlarge"]
    many = ["--cpus-per-task=8", "--gres=gpu:8", "--nodes=2", "--ntasks-per-node=1", "--partition=ml.p5.48xlarge"]
    assert flags(conf, gpu="8", num_nodes="2", num_threads="8") == many


def test_without_gres_a_gpu_stage_takes_a_whole_gpu_node(survey_of):
    conf = slurm_conf(choose_stages(survey_of(MIXED, gres=False)))
    assert flags(conf, gpu="1") == ["--exclusive", "--nodes=1", "--partition=ml.g5.xlarge"]


def test_without_gpus_a_gpu_stage_is_refused_and_not_run_on_a_cpu(survey_of):
    with pytest.raises(KeyError):
        flags(slurm_conf(choose_stages(survey_of({"ml.c5.4xlarge": 1}))), gpu="1")


def test_no_two_options_set_the_same_flag(survey_of):
    conf = slurm_conf(choose_stages(survey_of(MIXED)))
    for gpu, nodes in itertools.product("014", "12"):
        given = flags(conf, gpu=gpu, num_nodes=nodes, num_threads="2", mem="1G", time="5", name="a")
        assert len({flag.split("=")[0] for flag in given}) == len(given)


def test_a_partition_without_gpus_cannot_be_chosen_for_them(survey_of):
    with pytest.raises(HyperPodError, match=r"choose from ml\.p5\.48xlarge, ml\.g5\.xlarge"):
        choose_stages(survey_of(MIXED), single_gpu="ml.c5.4xlarge")


def test_a_recipes_own_files_are_kept_its_template_untouched_and_a_second_run_changes_nothing(survey_of, tmp_path):
    def update():
        changed = changed_files(espnet.read(tmp_path, [SLURM_CONF, CMD_SH]), choose_stages(survey_of(MIXED)))
        espnet.write(tmp_path, changed)
        return list(changed)

    template = "export train_cmd=run.pl own=kept"
    (tmp_path / "template.sh").write_text(template)
    (tmp_path / CMD_SH).symlink_to("template.sh")
    (tmp_path / "conf").mkdir()
    (tmp_path / SLURM_CONF).write_text("command sbatch -A mine\n")
    assert update() == ["conf/slurm.conf.orig", SLURM_CONF, CMD_SH]
    assert update() == []
    assert (tmp_path / "template.sh").read_text() == template
    assert (tmp_path / "conf/slurm.conf.orig").read_text() == "command sbatch -A mine\n"
    sourced = subprocess.check_output(["bash", "-c", ". ./cmd.sh; echo $train_cmd $cuda_cmd $own"], cwd=tmp_path)
    assert sourced == b"slurm.pl slurm.pl kept\n"
