from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hyperpod.errors import FindingsError, HyperPodError
from hyperpod.jobs.spec import JobSpec, Script
from hyperpod.recipes import launchers
from hyperpod.recipes.file import RecipeRun, load_run
from hyperpod.recipes.fit import check_fit, fit_recipe, gpu_pools, verdict
from hyperpod.recipes.launchers import Recipe, image_for
from hyperpod.recipes.running import Launch, check_launch
from hyperpod.sandbox.nodes.stand_ins.launcher_source import v1_recipe, v2_recipe

EXAMPLE = Path(__file__).parents[2] / "examples/reference/llama3-8b-lora.yaml"
G6E, P5 = "ml.g6e.12xlarge", "ml.p5.48xlarge"
LORA = Recipe("fine-tuning/llama/p4_hf_llama3_8b_seq8k_gpu_lora", v1_recipe(1, True, shard_degree=8))
LLMFT = Recipe("fine-tuning/qwen/llmft_qwen3", v2_recipe("Qwen/Qwen3-4B", G6E))
RUN = RecipeRun(LORA.name, "/fsx/dataset/train", model="meta-llama/Meta-Llama-3-8B")


def launch_of(run, recipe, survey):
    fit = fit_recipe(run, recipe, gpu_pools(survey, run.job))
    return Launch(run, recipe, fit, survey, "image:1", "/fsx/images/image-1.sqsh", "/fsx/results/out")


def problems(run, recipe, survey):
    launch = launch_of(run, recipe, survey)
    return "\n".join(map(str, [*check_fit(run, recipe, launch.fit), *check_launch(launch, [], dry_run=False)]))


@pytest.mark.parametrize("gres", [True, False])
def test_the_reference_file_comes_to_one_node_four_devices_shard_degree_four_and_batch_one(survey_of, gres):
    run, survey = load_run(EXAMPLE), survey_of({G6E: 1}, gres)
    assert problems(run, LORA, survey) == ""
    assert {
        "instance_type=ml.g6e.12xlarge",
        "recipes.trainer.num_nodes=1",
        "recipes.trainer.devices=4",
        "recipes.model.shard_degree=4",
        "recipes.model.train_batch_size=1",
        "recipes.model.data.val_dir=/fsx/dataset/tokenized_dataset/validation",
        "recipes.exp_manager.exp_dir=/fsx/results/out",
        "cluster.slurm_create_submission_file_only=true",
    } <= set(launch_of(run, LORA, survey).arguments())


def test_the_second_generation_gets_its_own_keys_and_entry_point(survey_of):
    run = RecipeRun(LLMFT.name, "/home/ana/my data.jsonl")
    launch = launch_of(run, LLMFT, survey_of({G6E: 1}))
    assert {
        'recipes.training_config.datasets.train_data.file_path="/home/ana/my data.jsonl"',
        "recipes.training_config.training_args.training_dir=/fsx/results/out",
        "git.use_default=false",
        "+entry_module=amzn_awsllm_fine_tuning.train_hp",
        'cluster.container_mounts=[/fsx,/home,"/dev/null:/.hp-container"]',
    } <= set(launch.arguments())
    assert not [argument for argument in launch.arguments() if argument.startswith("recipes.model.")]
    assert not launch.needs_token


@pytest.mark.parametrize(
    ("changes", "recipe", "problem"),
    [
        ({"devices": 8}, LORA, "error: devices is 8, but ml.g6e.12xlarge has 4 GPUs"),
        ({"shard_degree": 7}, LORA, "error: shard degree 7 does not divide the job's 4 GPUs"),
        ({"shard_degree": 8}, LORA, "set `shard_degree: 4`"),
        ({"nodes": 3}, LORA, "error: the run needs 3 nodes of one type, and there are 2"),
        ({"model": None}, LORA, "error: this recipe fine-tunes a model, and names none"),
        ({"overrides": {"+recipes.model.tensor_model_parallel_degree": 8}}, LORA, "tensor and expert degrees (8)"),
        ({"overrides": {"recipes.model.context_parallel_degree": 8}}, LORA, "error: context degree 8"),
        ({"devices": 2}, LORA, "warning: the recipe was tuned to shard the model over 320 GB"),
        ({"job": JobSpec(resume=2)}, LORA, "would start again from step 0"),
        ({"job": JobSpec(resume=2)}, LLMFT, "add `time:`"),
        ({"job": JobSpec(secrets=["WANDB_API_KEY"])}, LLMFT, "error: there is no secret WANDB_API_KEY"),
        ({"shard_degree": 4}, LLMFT, "error: llmft recipes have no shard degree"),
        ({"train": "/fsx/${USER}/train"}, LLMFT, "for a variable"),
        ({"train": "/my data/train"}, LLMFT, "cannot put '/my data' in its script"),
    ],
)
def test_what_would_fail_on_the_gpus_is_refused_beforehand(survey_of, changes, recipe, problem):
    assert problem in problems(replace(RUN, **changes), recipe, survey_of({G6E: 2}))


@given(nodes=st.integers(1, 40), own=st.sampled_from([1, 8, 40, 64, 256]), tensor=st.sampled_from([1, 2, 4]))
def test_the_chosen_shard_degree_always_obeys_the_trainers_rule(survey_of, nodes, own, tensor):
    recipe = Recipe(LORA.name, v1_recipe(nodes, True, shard_degree=own, tensor_model_parallel_degree=tensor))
    fit = launch_of(RUN, recipe, survey_of({G6E: nodes})).fit
    assert fit.gpus % (fit.shard_degree * tensor) == 0
    assert fit.shard_degree == own or fit.gpus % (own * tensor)


@pytest.mark.parametrize(
    ("recipe", "changes", "nodes"),
    [
        (LORA, {}, ["p5-1"]),
        (LORA, {"nodes": 2}, ["g6e-1", "g6e-2"]),
        (LLMFT, {}, ["g6e-1", "g6e-2"]),
        (LLMFT, {"job": JobSpec(exclude_nodes=["g6e-1"])}, ["g6e-2"]),
    ],
)
def test_on_a_mixed_cluster_the_job_is_held_to_the_type_that_the_launcher_was_told(survey_of, recipe, changes, nodes):
    launch = launch_of(replace(RUN, **changes), recipe, survey_of({G6E: 2, P5: 1, "ml.c5.xlarge": 4}))
    assert launch.job(Script("a.sh", ""), has_token=True).include_nodes == nodes


def test_a_recipe_is_listed_only_where_it_can_run(survey_of):
    def judged(recipe, counts):
        return verdict(recipe, gpu_pools(survey_of(counts), JobSpec()))

    large = Recipe(LORA.name, v1_recipe(2, True, shard_degree=16))
    assert judged(LORA, {G6E: 1}) == judged(LLMFT, {G6E: 1}) == (True, f"1 {G6E}")
    assert judged(LLMFT, {P5: 1}) == (False, "other types only")
    assert judged(large, {P5: 1}) == (False, "needs 2 nodes")
    assert judged(LORA, {"ml.g5.xlarge": 1}) == (False, "less GPU memory")
    assert judged(LORA, {"ml.c5.xlarge": 1}) == (False, "no GPU workers")


def test_the_image_is_the_regions():
    assert image_for(LORA.name, "us-east-2").startswith("658645717510.dkr.ecr.us-east-2.amazonaws.com/smdistributed-")
    vision = image_for("llmft_llama3_2_90b_vision_instruct", "eu-west-2")
    assert vision == "016839105697.dkr.ecr.eu-west-2.amazonaws.com/hyperpod-recipes:llmft-v1.0.0-llama"
    with pytest.raises(HyperPodError, match="no recipes image for ca-central-1"):
        image_for(LLMFT.name, "ca-central-1")


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("recipes.model.hf_access_token: hf_hunter2", "everyone can read"),
        ("+env_vars.HF_TOKEN: hf_hunter2", "everyone can read"),
        ("+env_vars.X: hf_hunter2" + "a" * 30, "everyone can read"),
        ("recipes.model: {hf_access_token: hf_hunter2}", "everyone can read"),
        ("recipes.trainer: {devices: 8}", "write `devices:`"),
        ("recipes.trainer.devices: 8", "write `devices:`"),
        ("++container: x", "write `image:`"),
        ("cluster.slurm_create_submission_file_only: false", "cannot be overridden"),
        ("recipes.exp_manager.exp_dir: /tmp", "cannot be overridden"),
        ("--multirun: 1", "the launcher's own key"),
    ],
)
def test_an_override_cannot_leak_a_token_or_undo_a_check(tmp_path, line, problem):
    (tmp_path / "run.yaml").write_text(f"recipe: lora\ntrain: /fsx/a\noverrides:\n  {line}\n")
    with pytest.raises(FindingsError, match=r"run\.yaml:[34]") as refusal:
        load_run(tmp_path / "run.yaml")
    assert problem in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


def test_a_file_saved_on_windows_with_nested_overrides_reads_like_a_plain_one(tmp_path):
    text = (
        "\ufeffrecipe: lora.yaml \r\ntrain: /fsx/a\r\ntime: 12:00:00\r\noverrides:\r\n  recipes:\r\n    a: {lr: 1e-4}"
    )
    (tmp_path / "run.yaml").write_bytes(text.encode())
    job = JobSpec(name="run", time="12:00:00")
    assert load_run(tmp_path / "run.yaml") == RecipeRun("lora", "/fsx/a", overrides={"recipes.a.lr": 0.0001}, job=job)


@pytest.mark.parametrize(
    ("value", "spelt"),
    [
        ("/fsx/a-b.c", "/fsx/a-b.c"),
        ("true", '"true"'),
        ("007", '"007"'),
        ('a,b="c"#d\\', r'"a,b=\"c\"#d\\"'),
        ([0.9, None, False, "a b"], '[0.9,null,false,"a b"]'),
    ],
)
def test_text_stays_text_on_hydras_command_line(value, spelt):
    assert launchers.spell(value) == spelt
