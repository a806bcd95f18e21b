"""main.py of AWS's recipes launcher, in either generation: Hydra's rules for keys, and the files that it writes.

Like the real one it checks neither devices nor sharding, mounts nothing unasked, and writes down any token it is given.
"""

import json
import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|[][,]|[\w/:.+$%*@?| \\-]+')


def parse_value(text: str) -> Any:
    tokens = _TOKEN.findall(text)
    if "".join(tokens) != text:
        sys.exit(f"LexerNoViableAltException: {text}")
    if "," in tokens and tokens[0] != "[":
        sys.exit(f"Ambiguous value for argument {text!r}")
    return json.loads("".join(map(as_json, tokens)) or '""')


def as_json(token: str) -> str:
    if token.startswith('"'):
        return json.dumps(token[1:-1].replace('\\"', '"'))
    is_literal = re.fullmatch(r"[][,]|null|true|false|-?(0|[1-9]\d*)(\.\d+)?(e[-+]?\d+)?", token, re.IGNORECASE)
    return token.lower() if is_literal else json.dumps(token)


def override(config: dict[str, Any], argument: str) -> None:
    written, _, text = argument.partition("=")
    key = written.lstrip("+~")
    *parents, last = key.split(".")
    for part in parents:
        config = config.setdefault(part, {})
    if last not in config and not written.startswith("+"):
        sys.exit(f"Could not override '{key}'.\nTo append to your config use +{argument}")
    if config.get(last) is not None and written == f"+{key}":
        sys.exit(f"Could not append to config. An item is already at '{key}'.")
    config[last] = parse_value(text)
    if written.startswith("~"):
        del config[last]


def compose(arguments: list[str], generation: int) -> dict[str, Any]:
    name = next(argument for argument in arguments if argument.startswith("recipes=")).removeprefix("recipes=")
    if not (file := HERE / f"recipes_collection/recipes/{name}.yaml").exists():
        sys.exit(f"Could not find 'recipes/{name}'")
    config = {
        **dict.fromkeys(("instance_type", "base_results_dir", "container")),
        "recipes": json.loads(file.read_text()),
        "git": {"commit": None, **({"use_default": True, "entry_module": None} if generation == 2 else {})},
        "env_vars": {"NCCL_DEBUG": "WARN"},
        "cluster": {"container_mounts": [], "srun_args": [], "slurm_create_submission_file_only": False},
    }
    for argument in arguments:
        if not argument.startswith("recipes="):
            override(config, argument)
    return config


def train_script(config: dict[str, Any], folder: Path) -> str:
    trainer, module = config["recipes"]["trainer"], config.get("entry_module")
    clone = ["mkdir -p $HOME/tmp", "test -w /"] if config["git"].get("use_default", True) else []
    entry = f"-m {module}" if module else "examples/llama/llama_pretrain.py"
    return "\n".join(
        [
            "#!/bin/bash\nset -ex",
            *(f"export {name}={value}" for name, value in config["env_vars"].items()),
            *clone,
            f"torchrun --nproc_per_node {trainer['devices']} --nnodes {trainer['num_nodes']} {entry}"
            f" --config-path={folder} --config-name={folder.name}_hydra.yaml\n",
        ]
    )


def sbatch_script(config: dict[str, Any], folder: Path) -> str:
    recipe, cluster, log = config["recipes"], config["cluster"], f"{folder}/log-sagemaker-{folder.name}_%j.out"
    options = {"job-name": f"sagemaker-{folder.name}", "mem": 0, "nodes": recipe["trainer"]["num_nodes"], "output": log}
    options |= {"time": recipe["run"]["time_limit"]} if "time_limit" in recipe["run"] else {}
    mounts = (
        path if ":" in path else f"{path}:{path}"
        for path in (str(HERE), str(folder.parent), *cluster["container_mounts"])
    )
    container = f"--container-image {config['container']} --container-mounts {','.join(mounts)}"
    return "\n".join(
        [
            "#!/bin/bash\n#SBATCH --exclusive",
            *(f"#SBATCH --{name}={value}" for name, value in options.items()),
            f'srun -l bash -c "scontrol show hostnames | sort > {folder}/hostname"',
            f"srun --output {log} {container} {shlex.join(cluster['srun_args'])} bash {folder}/train_script.sh\n",
        ]
    )


def main(arguments: list[str]) -> None:
    generation = int((HERE / "generation").read_text())
    if generation == 2 and Path.cwd() != HERE:
        sys.exit("ModuleNotFoundError: No module named 'nemo_launcher'")
    config = compose(arguments, generation)
    if not config["base_results_dir"]:
        sys.exit("ValueError: Missing mandatory argument base_results_dir is not provided")
    if not str(config["container"]).endswith(".sqsh") or not config["cluster"]["slurm_create_submission_file_only"]:
        sys.exit("the sandbox's launcher only writes scripts, and only for a container that ends in .sqsh")
    name = config["recipes"]["run"]["name"]
    folder = Path(config["base_results_dir"], f"{name[:34]}-{os.urandom(3).hex()[:5]}" if generation == 2 else name)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{folder.name}_hydra.yaml").write_text(json.dumps(config["recipes"], indent=1))
    (folder / "launcher_cmd.log").write_text(" ".join(arguments))
    (folder / "train_script.sh").write_text(train_script(config, folder))
    script = folder / f"sagemaker-{folder.name}_submission.sh"
    script.write_text(sbatch_script(config, folder))
    if generation == 2:
        print("[WARNING] import launcher fail, is nemo_launcher available?")
    print(f"Job sagemaker-{folder.name} submission file created at {script if generation == 2 else repr(str(script))}")


if __name__ == "__main__":
    main(sys.argv[1:])
