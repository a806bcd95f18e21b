"""The two generations of AWS's recipes launcher, each at the commit that we pin, and how they spell things."""

import json
import re
from collections.abc import Mapping
from typing import NamedTuple

from hyperpod.errors import HyperPodError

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
