"""A training loop that survives a dead node and the time limit. It fits y = 3x + 1, and needs nothing installed.

It does three things that your own loop needs too: start from the checkpoint if there is one, replace the checkpoint in
one step, and save and leave on SIGUSR1.
"""

import argparse
import json
import os
import random
import signal
import sys
import threading
import time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--pause", type=float, default=0, help="seconds that each step takes")
parser.add_argument("--output", type=Path, help="where to write the finished model")
options = parser.parse_args()

out_of_time = threading.Event()
signal.signal(signal.SIGUSR1, lambda *_: out_of_time.set())

checkpoint = Path(os.environ["HP_CHECKPOINT_DIR"], "model.json")
model = json.loads(checkpoint.read_text()) if checkpoint.exists() else {"step": 0, "weight": 0.0, "bias": 0.0}
print(f"attempt {os.environ['HP_ATTEMPT']} starts at step {model['step']}")


def save() -> None:
    if os.environ.get("NODE_RANK", "0") == "0":
        draft = checkpoint.with_suffix(".draft")
        draft.write_text(json.dumps(model))
        draft.replace(checkpoint)  # a node that dies mid-write leaves the old checkpoint whole
        print(f"saved step {model['step']}")


while model["step"] < options.steps:
    x = random.Random(f"{options.seed}/{model['step']}").uniform(-1, 1)
    error = model["weight"] * x + model["bias"] - (3 * x + 1)
    model["weight"] -= options.lr * error * x
    model["bias"] -= options.lr * error
    model["step"] += 1
    time.sleep(options.pause)
    if out_of_time.is_set():
        save()
        sys.exit(0)
    if model["step"] % 20 == 0:
        save()

if options.output:
    options.output.write_text(json.dumps(model))
print(f"finished at step {model['step']}: y = {model['weight']:.2f}x + {model['bias']:.2f}")
