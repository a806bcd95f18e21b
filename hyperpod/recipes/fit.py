"""Fitting a recipe to the cluster's workers. The launcher checks none of this; the trainer does, on paid GPUs."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from hyperpod.config.instances import instance_facts, known_types
from hyperpod.errors import Finding, HyperPodError
from hyperpod.jobs.spec import JobSpec
from hyperpod.jobs.survey import Survey
from hyperpod.portable import hostlist
from hyperpod.portable.slurm import SlurmNode
from hyperpod.recipes.file import RecipeRun
from hyperpod.recipes.launchers import NODES, SHARD_DEGREE, V1, Recipe
from hyperpod.wording import count_text


class Pool(NamedTuple):
    """The GPU nodes of one instance type."""

    instance_type: str
    gpus: int  # on each
    nodes: list[str]


class Fit(NamedTuple):
    pool: Pool
    nodes: int
    devices: int
    shard_degree: int | None  # v2 has none

    @property
    def gpus(self) -> int:
        return self.nodes * self.devices

    def __str__(self) -> str:
        nodes = f"{count_text(self.nodes, 'node')} of {self.pool.instance_type}"
        sharding = f", shard degree {self.shard_degree}" if self.shard_degree else ""
        return f"{nodes}, {count_text(self.devices, 'device')}{sharding}"


def gpus_on(node: SlurmNode, survey: Survey) -> int:
    """By its instance type, where Slurm does not track GPUs."""
    return node.gpus or (facts.gpus if (facts := survey.facts(node)) else 0)


def gpu_pools(survey: Survey, job: JobSpec) -> list[Pool]:
    """Those that the job's partition and lists of nodes allow, most GPUs to a node first."""
    included, excluded = (set(hostlist.expand(",".join(lists))) for lists in (job.include_nodes, job.exclude_nodes))
    pools: dict[tuple[str, int], list[str]] = {}
    for node in survey.nodes:
        gpus = gpus_on(node, survey)
        in_partition = not job.partition or set(job.partition.split(",")) & set(node.partitions)
        if gpus and in_partition and node.name not in excluded and (not included or node.name in included):
            pools.setdefault((survey.instance_type(node), gpus), []).append(node.name)
    return sorted((Pool(*key, nodes) for key, nodes in pools.items()), key=lambda pool: -pool.gpus)


def setting(run: RecipeRun, recipe: Recipe, key: str) -> Any:
    overridden = {written.lstrip("+"): value for written, value in run.overrides.items()}
    return overridden.get(key, recipe.get(key))


def _degree(run: RecipeRun, recipe: Recipe, kind: str) -> int:
    value = setting(run, recipe, key := f"recipes.model.{kind}_parallel_degree")
    if value is not None and (type(value) is not int or value < 1):
        raise HyperPodError(f"{key} is {value!r}", "give a whole number of at least 1")
    return value or 1


def fit_recipe(run: RecipeRun, recipe: Recipe, pools: Sequence[Pool]) -> Fit:
    nodes = run.nodes or recipe.get(NODES)
    if not pools:
        raise HyperPodError("there is no GPU worker to run on", "see `hp nodes`; after a pause, run `hp resume`")
    # Too small a pool is still returned, for `check_fit` to refuse along with all else that is wrong.
    pool = max(
        pools,
        key=lambda pool: (
            min(len(pool.nodes), nodes),
            pool.gpus >= (run.devices or 1),
            pool.instance_type in recipe.instance_types,
            pool.gpus,
        ),
    )
    devices = run.devices or pool.gpus
    if recipe.launcher is not V1:
        return Fit(pool, nodes, devices, None)
    room = nodes * devices // (_degree(run, recipe, "tensor_model") * _degree(run, recipe, "expert_model"))
    divisors = [divisor for divisor in range(1, min(room, recipe.get(SHARD_DEGREE)) + 1) if room % divisor == 0]
    return Fit(pool, nodes, devices, run.shard_degree or max(divisors, default=1))


def check_fit(run: RecipeRun, recipe: Recipe, fit: Fit) -> Iterator[Finding]:
    pool = fit.pool
    if fit.nodes > len(pool.nodes):
        yield Finding.error(
            f"the run needs {fit.nodes} nodes of one type, and there are {len(pool.nodes)} of {pool.instance_type}",
            f"set `nodes: {len(pool.nodes)}`, or add some with `hp scale`",
        )
    if fit.devices > pool.gpus:
        yield Finding.error(f"devices is {fit.devices}, but {pool.instance_type} has {pool.gpus} GPUs", "leave it out")
    if recipe.instance_types and pool.instance_type not in recipe.instance_types:
        tried = ", ".join(recipe.instance_types)
        yield Finding.warning(f"AWS has tried this recipe on {tried}, not on {pool.instance_type}")
    if fit.shard_degree:
        yield from _check_sharding(run, recipe, fit, fit.shard_degree)
    elif run.shard_degree:
        yield Finding.error("llmft recipes have no shard degree", "remove shard_degree")
    if recipe.get("recipes.model.do_finetune") and not (run.model or recipe.get(recipe.launcher.keys["model"])):
        yield Finding.error("this recipe fine-tunes a model, and names none", "add `model:`")


def _check_sharding(run: RecipeRun, recipe: Recipe, fit: Fit, shard: int) -> Iterator[Finding]:
    others = _degree(run, recipe, "tensor_model") * _degree(run, recipe, "expert_model")
    if fit.gpus % (shard * others):
        times = f" times the tensor and expert degrees ({others})" if others > 1 else ""
        fix = "use more nodes" if fit.gpus % others else f"set `shard_degree: {fit.gpus // others}`, or leave it out"
        yield Finding.error(f"shard degree {shard}{times} does not divide the job's {fit.gpus} GPUs", fix)
    if (context := _degree(run, recipe, "context")) > shard:
        fix = "use more nodes, or override recipes.model.context_parallel_degree"
        yield Finding.error(f"context degree {context} is greater than shard degree {shard}", fix)
    # v1 names no instance types. Its recipes were tuned on p5, and those called p4_... on p4d.
    tuned_on = known_types()["ml.p4d.24xlarge" if recipe.short_name.startswith("p4_") else "ml.p5.48xlarge"].gpu_gb
    facts = instance_facts(fit.pool.instance_type)
    tuned, here = tuned_on * recipe.get(SHARD_DEGREE), ((facts and facts.gpu_gb) or tuned_on) * shard
    if 2 * here < tuned:
        message = f"the recipe was tuned to shard the model over {tuned} GB of GPU memory, and may not fit in {here}"
        yield Finding.warning(message)


def verdict(recipe: Recipe, pools: Sequence[Pool]) -> tuple[bool, str]:
    """Whether the recipe, as AWS wrote it, can run on these workers; and on what, or why not."""
    if not pools:
        return False, "no GPU workers"
    run = RecipeRun(recipe.name, train="", model="any")
    fit = fit_recipe(run, recipe, pools)
    if fit.nodes > len(fit.pool.nodes):
        return False, f"needs {fit.nodes} nodes"
    if any(check_fit(run, recipe, fit)):
        return False, "other types only" if recipe.instance_types else "less GPU memory"
    return True, f"{fit.nodes} {fit.pool.instance_type}"
