#!/usr/bin/python3 -S
"""`torchrun` in the made-up training images. It trains nothing.

It refuses what would stop the real trainer, from inside the container, and leaves a checkpoint where that one would.
"""

import argparse
import glob
import json
import os
import sys
from pathlib import Path
from typing import Any

GATED = "meta-llama/"


def read_v1(recipe: dict[str, Any], processes: int) -> tuple[str, list[str], str]:
    model = recipe["model"]
    degree = model["shard_degree"] * model.get("tensor_model_parallel_degree", 1)
    if processes % degree:
        sys.exit(f"ValueError: the world size {processes} is not divisible by {degree}")
    data = [model["data"]["train_dir"], model["data"]["val_dir"]]
    return model["hf_model_name_or_path"], data, recipe["exp_manager"]["exp_dir"]


def read_v2(recipe: dict[str, Any]) -> tuple[str, list[str], str]:
    config = recipe["training_config"]
    data = [config["datasets"][part]["file_path"] for part in ("train_data", "val_data")]
    return config["model_config"]["model_name_or_path"], data, config["training_args"]["training_dir"]


def main() -> None:
    parser = argparse.ArgumentParser()
    for option in ("--nproc_per_node", "--nnodes"):
        parser.add_argument(option, type=int, default=1)
    for option in ("--config-path", "--config-name", "-m"):
        parser.add_argument(option)
    given, _ = parser.parse_known_args()
    recipe = json.loads(Path(given.config_path, given.config_name).read_text())
    if "training_config" in recipe and given.m != "amzn_awsllm_fine_tuning.train_hp":
        sys.exit("python: can't open file 'examples/custom_model/custom_pretrain.py': No such file or directory")
    if given.nproc_per_node > len(glob.glob("/dev/nvidia[0-9]*")):
        sys.exit("RuntimeError: CUDA error: invalid device ordinal")
    processes = given.nproc_per_node * given.nnodes
    model, data, output = read_v2(recipe) if given.m else read_v1(recipe, processes)
    if (model or "").startswith(GATED) and not os.environ.get("HF_TOKEN"):
        sys.exit(f"OSError: You are trying to access a gated repo: {model}")
    if not data[0] or not all(os.path.exists(path) for path in filter(None, data)):
        sys.exit(f"FileNotFoundError: {data}")
    checkpoint = Path(output, "checkpoints", f"node-{os.environ['SLURM_NODEID']}.json")
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    checkpoint.write_text(json.dumps({"processes": processes, "recipe": recipe}, indent=1))
    print(f"The sandbox's stand-in trainer checked {model} on {processes} GPUs and wrote {checkpoint}")


if __name__ == "__main__":
    main()
