"""Set this node up: install the scripts, then run the steps for its role in order."""

import argparse
import fcntl
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from hyperpod.errors import HyperPodError

from .host import ensure_file
from .log import log, quoted
from .node import Node, find_place
from .settings import INSTALLED, SETTINGS_FILE, Report, Settings, load_settings
from .steps import accounting, accounts, containers, directory, folders, homes, hooks, login, mount, slurm, ssh, upkeep

Step = tuple[str, Callable[[Node], None]]

EVERY_ROLE = ("controller", "login", "worker")
CONTROLLER = ("controller",)
STEPS = (
    ("mount", mount.mount_fsx, EVERY_ROLE),
    ("accounts", accounts.add_accounts, EVERY_ROLE),
    ("homes", homes.make_homes, EVERY_ROLE),
    ("ssh", ssh.allow_logins, EVERY_ROLE),
    ("folders", folders.share_folders, CONTROLLER),
    ("directory", directory.join_directory, EVERY_ROLE),
    ("containers", containers.place_storage, EVERY_ROLE),
    ("upkeep", upkeep.keep_up, EVERY_ROLE),
    ("slurm-conf", slurm.wait_for_configuration, CONTROLLER),
    ("pyxis", containers.load_once, CONTROLLER),
    ("accounting", accounting.start_accounting, CONTROLLER),
    ("slurmctld", slurm.start_controller, CONTROLLER),
    ("slurmd", slurm.start_slurmd, ("login", "worker")),
    ("no-jobs", login.take_no_jobs, ("login",)),
    ("slurm-users", accounting.add_slurm_users, CONTROLLER),
    ("idle-timer", upkeep.watch_idleness, CONTROLLER),
)
USER_STEPS = ("accounts", "homes", "ssh", "folders", "slurm-users")


def plan(settings: Settings, role: str, only_users: bool) -> list[Step]:
    steps: list[Step] = [(name, step) for name, step, roles in STEPS if role in roles]
    steps += [(f"hook:{hook.name}", partial(hooks.run_hook, hook)) for hook in settings.hooks if role in hook.roles]
    return [step for step in steps if step[0] in USER_STEPS or not only_users]


@contextmanager
def logged(step: str, report: Report) -> Iterator[None]:
    """Log a step's start and time; if it fails, log the cause last of all and exit."""
    start = time.monotonic()
    log(step, "started")
    try:
        yield
    except Exception as error:
        output = error.output if isinstance(error, HyperPodError) else traceback.format_exc()
        log(step, quoted("\n".join(output.splitlines()[-40:])))
        log(step, f"FAILED after {time.monotonic() - start:.1f} s: {' '.join(str(error).splitlines())}")
        report.failed_step = step
        report.save()
        sys.exit(1)
    report.seconds[step] = round(time.monotonic() - start, 3)
    log(step, f"done in {report.seconds[step]:.2f} s")


def install(source: Path) -> Settings:
    """Keep the scripts for timers and later changes: HyperPod's own copy is in /tmp."""
    settings = load_settings(source)
    for name in (*settings.files, SETTINGS_FILE):
        # A user may have put something private in a hook.
        ensure_file(INSTALLED / name, (source / name).read_bytes(), 0o700 if name.startswith("hooks/") else 0o644)
    return settings


def set_up(only_users: bool) -> None:
    report = Report.load()
    with logged("setup", report):
        with logged("node", report):
            settings = install(Path.cwd())
            report.group, report.role, controller_ip = find_place(settings, report)
            log("node", f"{report.role} in group {report.group}; revision {settings.revisions[report.role]}")
        report.users_revision = ""
        if not only_users:
            report.lacks, report.warnings, report.revision = [], [], ""
        node = Node(settings, report, report.role, controller_ip)
        for name, step in plan(settings, node.role, only_users):
            node.step = name
            with logged(name, report):
                step(node)
    if not only_users:
        report.revision = settings.revisions[node.role]
    if report.revision:
        report.failed_step = ""
    report.users_revision = settings.users_revision
    report.save()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only-users", action="store_true")
    only_users = parser.parse_args().only_users
    with open("/run/hyperpod-kit.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        set_up(only_users)


if __name__ == "__main__":
    main()
