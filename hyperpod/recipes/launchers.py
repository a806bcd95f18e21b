"""The two generations of AWS's recipes launcher, each at the commit that we pin: its keys, and its recipes."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import yaml

from hyperpod.errors import HyperPodError
from hyperpod.jobs.client import JobClient
from hyperpod.onnode.launcher import InstalledLauncher, ask
from hyperpod.wording import closest

REPOSITORY = "https://github.com/aws/sagemaker-hyperpod-recipes.git"
NODES, DEVICES = "recipes.trainer.num_nodes", "recipes.trainer.devices"
SHARD_DEGREE = "recipes.model.shard_degree"
_V2 = "recipes.training_config"
_V2_ACCOUNTS = {
    "ap-northeast-1": "356859066553",
    "ap-south-1": "423350936952",
    "ap-southeast-1": "885852567298",
    "ap-southeast-2": "304708117039",
    "eu-central-1": "391061375763",
    "eu-north-1": "963403601044",
    "eu-south-2": "330290781619",
    "eu-west-1": "942446708630",
    "eu-west-2": "016839105697",
    "sa-east-1": "311136344257",
    "us-east-1": "327873000638",
    "us-east-2": "556809692997",
    "us-west-1": "827510180725",
    "us-west-2": "920498770698",
}
_PLAIN = re.compile(r"[A-Za-z/][\w/.-]*", re.ASCII)
_KEYWORDS = ("null", "true", "false", "inf", "nan")
CACHE = ".cache/hyperpod-kit"  # in the user's shared home


class Launcher(NamedTuple):
    version: str
    commit: str
    oldest_python: tuple[int, int]
    recipe_files: str  # the pattern of those that run on Slurm
    keys: Mapping[str, str]  # its name for each key of a recipe file, and for `output`
    fixed: Mapping[str, object]


V1 = Launcher(
    "v1.1.0",
    "66e49e0a86bc3602ae8db5ea8f01e249328475b6",
    (3, 9),
    "*.yaml",
    {
        "model": "recipes.model.hf_model_name_or_path",
        "train": "recipes.model.data.train_dir",
        "validation": "recipes.model.data.val_dir",
        "batch_size": "recipes.model.train_batch_size",
        "output": "recipes.exp_manager.exp_dir",
    },
    # Each node clones the trainer when the job starts. This is the trainer of the launcher's own day.
    {"git.commit": "82ed4f937746fece19367303e4b9ce38c02f5e36"},
)
V2 = Launcher(
    "v2.0.9",
    "263199555b2e1f8eb9b17459892e440f3242b5d9",
    (3, 10),
    "llmft_*.yaml",
    {
        "model": f"{_V2}.model_config.model_name_or_path",
        "train": f"{_V2}.datasets.train_data.file_path",
        "validation": f"{_V2}.datasets.val_data.file_path",
        "batch_size": f"{_V2}.training_args.train_batch_size",
        "output": f"{_V2}.training_args.training_dir",
    },
    # The launcher ignores the `git.entry_module` that its own example scripts pass.
    {"git.use_default": False, "+entry_module": "amzn_awsllm_fine_tuning.train_hp"},
)


def launcher_for(recipe: str) -> Launcher:
    return V2 if recipe.rpartition("/")[2].startswith("llmft_") else V1


def image_for(recipe: str, region: str) -> str:
    if launcher_for(recipe) is V1:
        return f"658645717510.dkr.ecr.{region}.amazonaws.com/smdistributed-modelparallel:2.4.1-gpu-py311-cu121"
    if region not in _V2_ACCOUNTS:
        example = f"{_V2_ACCOUNTS['us-east-1']}.dkr.ecr.us-east-1.amazonaws.com/hyperpod-recipes:llmft-v1.0.0"
        raise HyperPodError(f"AWS lists no recipes image for {region}", f"add another region's, as `image: {example}`")
    variant = "-llama" if "llama3_2_90b_vision" in recipe else ""
    return f"{_V2_ACCOUNTS[region]}.dkr.ecr.{region}.amazonaws.com/hyperpod-recipes:llmft-v1.0.0{variant}"


def spell(value: object) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(spell, value))}]"
    if isinstance(value, dict):  # inside a list
        return "{" + ",".join(f"{key}:{spell(inner)}" for key, inner in value.items()) + "}"
    if not isinstance(value, str):
        return json.dumps(value)
    if _PLAIN.fullmatch(value) and value.lower() not in _KEYWORDS:
        return value
    # Inside quotes, backslashes are special only before a quote.
    return '"' + re.sub(r'(\\*)("|\Z)', lambda found: found[1] * 2 + (r"\"" if found[2] else ""), value) + '"'


def argument(key: str, value: object) -> str:
    return key if key.startswith("~") else f"{key}={spell(value)}"


class Recipe(NamedTuple):
    name: str  # as the launcher takes it, such as fine-tuning/llama/p4_hf_llama3_8b_seq8k_gpu_lora
    settings: Mapping[str, Any]

    @property
    def launcher(self) -> Launcher:
        return launcher_for(self.name)

    @property
    def short_name(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def instance_types(self) -> list[str]:
        """Those that AWS has tried it on. Only v2 says."""
        return list(self.settings.get("instance_types") or ())

    @property
    def is_supported(self) -> bool:
        """v1's Trainium and Megatron recipes need other images and take other keys."""
        return self.launcher is V2 or self.get("recipes.model.shard_degree") is not None

    def get(self, key: str) -> Any:
        """The value of one of the launcher's dotted keys, or None."""
        value: Any = {"recipes": self.settings}
        for part in key.split("."):
            value = value.get(part) if isinstance(value, Mapping) else None
        return value


class Installation(NamedTuple):
    """One launcher in one user's shared home."""

    client: JobClient
    launcher: Launcher
    home: str

    def ask(self, verb: str, **arguments: object) -> Any:
        commit = self.launcher.commit
        folder, python = f"{self.home}/{CACHE}/recipes-{commit[:12]}", list(self.launcher.oldest_python)
        return self.client.connection.call(ask, InstalledLauncher(folder, REPOSITORY, commit, python), verb, arguments)

    def recipes(self, only: str | None = None) -> tuple[list[str], list[Recipe]]:
        """Every name; and the recipes, or the one whose file is called `only`."""
        texts = self.ask("recipes", pattern=self.launcher.recipe_files, only=only)
        return list(texts), [Recipe(name, yaml.load(text, yaml.CSafeLoader)) for name, text in texts.items() if text]

    def recipe(self, name: str) -> Recipe:
        """By its whole name, or by the last part of it."""
        short_name = name.rpartition("/")[2]
        names, found = self.recipes(only=short_name)
        if not found or name not in (found[0].name, short_name):
            guess = closest(name, names if "/" in name else (known.rpartition("/")[2] for known in names))
            fix = f"did you mean {found[0].name if found else guess}?" if found or guess else "see `hp recipe list`"
            raise HyperPodError(f"launcher {self.launcher.version} has no recipe {name} that runs on Slurm", fix)
        if not found[0].is_supported:
            raise HyperPodError(f"{name} is for Trainium or Megatron, which need other images", "see `hp recipe list`")
        return found[0]


def all_recipes(client: JobClient, home: str) -> list[Recipe]:
    found = (recipe for launcher in (V1, V2) for recipe in Installation(client, launcher, home).recipes()[1])
    return [recipe for recipe in found if recipe.is_supported]
