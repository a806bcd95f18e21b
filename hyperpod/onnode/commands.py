"""`hp.pyz COMMAND ARGUMENT...`, as jobs and other work that outlives a call start it."""

import importlib
import sys

from hyperpod.errors import HyperPodError

COMMANDS = {
    "run": "jobs.supervise:run_job",
    "warn": "jobs.warning:warn_job",
    "notify": "jobs.notice:deliver_at_end",
    "configuration": "jobs.ledger:print_variables",
    "import": "images:import_image",
    "save": "save.launch:work",
}


def main() -> None:
    module, _, function = COMMANDS[sys.argv[1]].partition(":")
    try:
        sys.exit(getattr(importlib.import_module(f"hyperpod.onnode.{module}"), function)(*sys.argv[2:]))
    except HyperPodError as error:
        sys.exit(f"hp: {error.message}: {error.fix}" if error.fix else f"hp: {error.message}")
