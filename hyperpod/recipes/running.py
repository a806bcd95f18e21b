"""From a recipe file to a job: every check first, then the launcher, the image and the submission."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from hyperpod.errors import Finding, HyperPodError, refuse_errors
from hyperpod.images.importing import future_path, resolve_image
from hyperpod.jobs.client import JobClient
from hyperpod.jobs.containers import ONLY_INSIDE, PROOF_MOUNT
from hyperpod.jobs.job import Job
from hyperpod.jobs.spec import JobSpec, Script
from hyperpod.jobs.survey import Survey
from hyperpod.names import new_stamp
from hyperpod.recipes import launchers
from hyperpod.recipes.file import RecipeRun
from hyperpod.recipes.fit import Fit, check_fit, fit_recipe, gpu_pools, setting
from hyperpod.recipes.launchers import (
    CACHE,
    DEVICES,
    NODES,
    SHARD_DEGREE,
    V1,
    V2,
    Installation,
    Recipe,
    image_for,
    launcher_for,
)

TOKEN = "HF_TOKEN"
_UNGATED = ("Qwen/", "deepseek-ai/", "openai/")  # any other model is taken to need a token
_AUTO_CHECKPOINT = "recipes.exp_manager.auto_checkpoint.enabled"
# The trainer writes in its image; a requeue must keep the log; one node's failure must end the others.
_SRUN = ["--container-writable", "--open-mode=append", "--kill-on-bad-exit=1"]


class Launch(NamedTuple):
    """A run with everything decided."""

    run: RecipeRun
    recipe: Recipe
    fit: Fit
    survey: Survey
    image: str  # as `--image` takes it
    image_path: str
    output: str

    @property
    def model(self) -> str:
        return self.run.model or self.recipe.get(self.recipe.launcher.keys["model"]) or ""

    @property
    def paths(self) -> dict[str, str]:
        """What must exist on the cluster, and what each is."""
        run, model = self.run, self.model
        named = {self.image: "image", model: "model", run.validation: "validation data", run.train: "training data"}
        return {path: what for path, what in named.items() if path and path.startswith("/")}

    @property
    def wants_token(self) -> bool:
        return bool(self.model) and not self.model.startswith("/")

    @property
    def needs_token(self) -> bool:
        return self.wants_token and not self.model.startswith(_UNGATED)

    @property
    def resumes(self) -> bool:
        return self.recipe.launcher is V2 or bool(setting(self.run, self.recipe, "recipes.use_smp_model"))

    def arguments(self) -> list[str]:
        run, launcher, fit = self.run, self.recipe.launcher, self.fit
        texts = {"model": run.model, "train": run.train, "validation": run.validation, "output": self.output}
        values = {
            "recipes": self.recipe.name,
            "instance_type": fit.pool.instance_type,
            "base_results_dir": f"{self.output}/launcher",
            "container": self.image_path,
            "recipes.run.name": run.name,
            NODES: fit.nodes,
            DEVICES: fit.devices,
            **({SHARD_DEGREE: fit.shard_degree} if fit.shard_degree else {}),
            launcher.keys["batch_size"]: run.batch_size or self.recipe.get(launcher.keys["batch_size"]),
            **{launcher.keys[key]: text for key, text in texts.items() if text},
            **dict(self._of_the_generation()),
            # The trainer clones and deletes under its home, and would import the packages in the user's own.
            "+env_vars.HOME": f"{self.survey.home}/{CACHE}/home",
            "cluster.container_mounts": [*self.mounts(), PROOF_MOUNT],
            "cluster.srun_args": [*_SRUN, *ONLY_INSIDE],  # they come just before its command
            "cluster.slurm_create_submission_file_only": True,
        }
        return [launchers.argument(key, value) for key, value in {**values, **run.overrides}.items()]

    def job(self, script: Script, has_token: bool) -> JobSpec:
        job = self.run.job
        others = len(gpu_pools(self.survey, job)) > 1
        return replace(
            job,
            script=script,
            nodes=self.fit.nodes,
            gpus=self.fit.devices,
            include_nodes=self.fit.pool.nodes if others else job.include_nodes,
            secrets=list(dict.fromkeys([*job.secrets, *([TOKEN] if has_token and self.wants_token else [])])),
            launch="once",
        )

    def _of_the_generation(self) -> Iterator[tuple[str, object]]:
        launcher = self.recipe.launcher
        yield from launcher.fixed.items()
        if launcher is V1 and self.run.job.resume and self.resumes:
            yield _AUTO_CHECKPOINT, True
        if launcher is V2:
            for key, path in (("train", self.run.train), ("validation", self.run.validation)):
                if path:
                    yield launcher.keys[key].replace("file_path", "name"), key

    def mounts(self) -> list[str]:
        """Whole file systems: the launcher pastes mounts into its script unquoted, and overrides may name files."""
        tops = ("/" + path.split("/")[1] for path in (self.output, *self.paths) if path != self.image)
        return list(dict.fromkeys([self.survey.shared, *(top for top in tops if top != self.survey.shared)]))


def plan_launch(client: JobClient, run: RecipeRun, dry_run: bool = False) -> Launch:
    """Refuse all that can be known to fail, having changed nothing. A dry run only warns of missing data."""
    survey = client.survey()
    # What is wrong with any job is said in the words of jobs: no workers, no such partition or node, a bad time.
    client.preview(replace(run.job, command=["true"], gpus=1, secrets=(), resume=0))
    installation = Installation(client, launcher_for(run.recipe), survey.home)
    recipe = installation.recipe(run.recipe)
    fit = fit_recipe(run, recipe, gpu_pools(survey, run.job))
    image = run.image or image_for(recipe.name, client.target.region)
    output = f"{survey.results}/{run.name}-{new_stamp()}-output"
    launch = Launch(run, recipe, fit, survey, image, future_path(client, image), output)
    missing = installation.ask("look", paths=list(launch.paths))["missing"]
    for warning in refuse_errors([*check_fit(run, recipe, fit), *check_launch(launch, missing, dry_run)]):
        client.say(str(warning))
    return launch


def check_launch(launch: Launch, missing: list[str], dry_run: bool) -> Iterator[Finding]:
    absent = Finding.warning if dry_run else Finding.error
    for path in missing:
        fix = f"put it there with `hp data push SOURCE {shlex.quote(posixpath.dirname(path.rstrip('/')))}`"
        yield absent(f"the {launch.paths[path]} {path} is missing, empty or unreadable on the cluster", fix)
    for name in set(launch.run.job.secrets) - set(launch.survey.secrets):
        yield absent(f"there is no secret {name}", f"run `hp secret set {name}`")
    for path in (launch.image_path, *launch.mounts()):
        if not re.fullmatch(r"[\w./+=@-]+", path, re.ASCII):
            yield Finding.error(f"the launcher cannot put {path!r} in its script", "rename it, without such characters")
    for path in launch.paths:
        if "${" in path:
            yield Finding.error(
                f"the trainer would take the ${{ in {path} for a variable", "write the path out in full"
            )
    if not launch.image_path.endswith(".sqsh"):
        yield Finding.error(f"the launcher would hand {launch.image_path} to Docker", "rename it to end in .sqsh")
    if launch.run.job.resume and not launch.resumes:
        message = "this recipe's trainer cannot resume by itself, so each requeue would start again from step 0"
        yield Finding.error(message, "remove `resume`; to go on, override recipes.exp_manager.resume_from_checkpoint")
    elif launch.run.job.resume and not (launch.run.job.time or launch.recipe.get("recipes.run.time_limit")):
        yield Finding.error("`resume` acts at the time limit, and this recipe has none", "add `time:`")


def start_launch(client: JobClient, launch: Launch) -> Job:
    has_token = TOKEN in client.secrets()
    if launch.needs_token and not has_token:
        raise HyperPodError(f"{launch.model} needs a Hugging Face token", f"run `hp secret set {TOKEN}`")
    installation = Installation(client, launch.recipe.launcher, launch.survey.home)
    if not installation.ask("look", paths=[])["installed"]:
        client.say(f"installing the recipes launcher {installation.launcher.version} on the cluster (once)")
        installation.ask("install")
    # Before the image, which takes many minutes: the launcher is what finds a misspelt override.
    script = Script(**installation.ask("write_script", arguments=launch.arguments()))
    if resolve_image(client, launch.image) != launch.image_path:
        raise HyperPodError("the cluster's images changed meanwhile", "run the command again")
    return client.submit(launch.job(script, has_token))
