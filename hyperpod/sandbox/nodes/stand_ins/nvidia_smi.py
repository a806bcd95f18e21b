#!/usr/bin/python3 -S
"""nvidia-smi for the GPUs of this node's instance type, which are always idle and healthy."""

import argparse
import json
import sys
from pathlib import Path


def main() -> str | None:
    parser = argparse.ArgumentParser(prog="nvidia-smi")
    parser.add_argument("-L", "--list-gpus", action="store_true")
    parser.add_argument("--query-gpu")
    parser.add_argument("--format", default="")
    options = parser.parse_args()
    models = json.loads(Path("/var/lib/ami/gpus.json").read_text())
    if not models:
        return "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
    gpus = [describe(index, model, len(models)) for index, model in enumerate(models)]
    if not options.query_gpu:
        print("\n".join("GPU {index}: {name} (UUID: {uuid})".format_map(gpu) for gpu in gpus))
        return None
    fields = options.query_gpu.split(",")
    if "csv" not in options.format.split(","):
        return '"--format=" switch is missing.'
    if unknown := [field for field in fields if field not in gpus[0]]:
        return f'Field "{unknown[0]}" is not a valid field to query (in the sandbox).'
    rows = [[str(gpu[field]) for field in fields] for gpu in gpus]
    for row in rows if "noheader" in options.format else [fields, *rows]:
        print(", ".join(row))
    return None


def describe(index: int, model: str, count: int) -> dict[str, object]:
    return {
        "index": index,
        "name": f"NVIDIA {model}",
        "uuid": f"GPU-00000000-0000-0000-0000-{index:012}",
        "count": count,
        "driver_version": "580.95.05",
        "utilization.gpu": 0,
        "memory.used": 0,
        "temperature.gpu": 30,
        "ecc.errors.uncorrected.volatile.total": 0,
    }


if __name__ == "__main__":
    sys.exit(main())
