#!/usr/bin/python3 -S
"""`git fetch ... REPOSITORY COMMIT` for AWS's recipes launcher: makes up that commit, with a few recipes."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

GENERATIONS = {"66e49e0a86bc3602ae8db5ea8f01e249328475b6": 1, "263199555b2e1f8eb9b17459892e440f3242b5d9": 2}


def v1_recipe(nodes: int, fine_tunes: bool, **degrees: int) -> dict[str, Any]:
    model = {"hf_model_name_or_path": None, "hf_access_token": None, "do_finetune": fine_tunes, "train_batch_size": 1}
    return {
        "run": {"name": "llama", "time_limit": "6-00:00:00"},
        "trainer": {"devices": 8, "num_nodes": nodes, "max_steps": 50},
        "exp_manager": {"exp_dir": None, "resume_from_checkpoint": None, "auto_checkpoint": {"enabled": False}},
        "use_smp_model": not fine_tunes,
        "model": {**model, **degrees, "optim": {"lr": 0.0001}, "data": {"train_dir": None, "val_dir": None}},
    }


def v2_recipe(model: str, *instance_types: str) -> dict[str, Any]:
    return {
        "instance_types": instance_types,
        "run": {"name": "llmft", "hf_access_token": None},
        "trainer": {"devices": 8, "num_nodes": 1},
        "training_config": {
            "model_config": {"model_name_or_path": model},
            "datasets": {part: {"name": "", "file_path": ""} for part in ("train_data", "val_data")},
            "training_args": {"training_dir": "", "train_batch_size": 8, "max_epochs": 5, "learning_rate": 0.0001},
        },
    }


RECIPES = {
    1: {
        "fine-tuning/llama/p4_hf_llama3_8b_seq8k_gpu_lora": v1_recipe(1, True, shard_degree=8),
        "training/llama/hf_llama3_8b_seq8k_gpu_p5x16_pretrain": v1_recipe(
            16, False, shard_degree=4, tensor_model_parallel_degree=2
        ),
        "training/llama/hf_llama3_8b_seq8k_trn1x4_pretrain": v1_recipe(4, False),
    },
    2: {
        "fine-tuning/llama/llmft_llama3_1_8b_instruct_seq4k_gpu_sft_lora": v2_recipe(
            "meta-llama/Llama-3.1-8B-Instruct", "ml.p4d.24xlarge", "ml.p5.48xlarge", "ml.g6e.12xlarge"
        ),
        "fine-tuning/llama/llmft_llama3_3_70b_instruct_seq4k_gpu_sft_lora": v2_recipe(
            "meta-llama/Llama-3.3-70B-Instruct", "ml.p5.48xlarge"
        ),
    },
}


def main(commit: str) -> str | None:
    if commit not in GENERATIONS:
        return f"fatal: remote error: upload-pack: not our ref {commit}"
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(Path(__file__).with_name("launcher.py"), Path(folder, "main.py"))
        files = {f"recipes_collection/recipes/{name}.yaml": r for name, r in RECIPES[GENERATIONS[commit]].items()}
        for name, content in {**files, "generation": GENERATIONS[commit]}.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_text(json.dumps(content, indent=1))
        Path(folder, "requirements.txt").touch()
        git = ["/usr/bin/git", "-C", folder, "-c", "user.name=sandbox", "-c", "user.email=sandbox@localhost"]
        for command in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message=A stand-in"]):
            subprocess.run([*git, *command], check=True)
        subprocess.run(["/usr/bin/git", "fetch", "--quiet", folder], check=True)
    return None


if __name__ == "__main__":
    sys.exit(main(sys.argv[-1]))
