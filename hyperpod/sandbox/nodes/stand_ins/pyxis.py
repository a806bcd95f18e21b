#!/usr/bin/python3 -S
"""What pyxis does around a task. spank_pyxis.so puts this program and srun's container options before the command."""

import argparse
import fcntl
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from hyperpod.sandbox.nodes.stand_ins import enroot

_NOT_THE_JOBS_TO_SET = [f"ENROOT_{kind}_PATH" for kind in ("RUNTIME", "CACHE", "DATA", "TEMP")]
_LOCALE = ["LANG", "LANGUAGE", "LC_ALL"]


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="pyxis")
    for name in ("image", "workdir", "name", "save"):
        parser.add_argument(f"--container-{name}", dest=name)
    for name in ("mounts", "env"):
        parser.add_argument(f"--container-{name}", dest=name, action="extend", type=lambda v: v.split(","), default=[])
    for on, off, variable in (
        ("--container-remap-root", "--no-container-remap-root", "ENROOT_REMAP_ROOT"),
        ("--container-mount-home", "--no-container-mount-home", "ENROOT_MOUNT_HOME"),
        ("--container-writable", "--container-readonly", "ENROOT_ROOTFS_WRITABLE"),
        ("--container-entrypoint", "--no-container-entrypoint", "entrypoint"),
    ):
        parser.add_argument(on, dest=variable, action="store_const", const="y")
        parser.add_argument(off, dest=variable, action="store_const", const="n")
    return parser.parse_args(words)


def unpack(image: str | None, name: str) -> None:
    """Tasks on one node share a named container, and the first to come unpacks it."""
    lock = os.open(enroot.rootfs(""), os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    if not enroot.rootfs(name).exists():
        if not image:
            sys.exit(f'pyxis: error: a container with name "{name}" does not exist, and --container-image is not set')
        if image.startswith(("/", ".")):
            enroot.create(Path(image), name)
        else:
            with tempfile.TemporaryDirectory() as staging:
                enroot.import_image("docker://" + image.removeprefix("docker://"), Path(staging, "image"))
                enroot.create(Path(staging, "image"), name)
    os.close(lock)


def run_task(name: str, command: list[str], options: argparse.Namespace) -> int:
    if not (task := os.fork()):
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
            signal.signal(number, signal.SIG_DFL)
        try:
            enroot.start(name, command, options.mounts, options.env, options.workdir or "/")
        except (OSError, SystemExit) as error:
            print(f"pyxis: couldn't start container: {error}", file=sys.stderr)
        os._exit(1)
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)  # Slurm signals the task itself
    status = os.waitstatus_to_exitcode(os.waitpid(task, 0)[1])
    return 128 - status if status < 0 else status


def main(words: list[str]) -> int:
    options, command = parse(words[: words.index("--")]), words[words.index("--") + 1 :]
    if not options.image and not options.name:
        print("pyxis: ignoring the container options, as neither an image nor a name is set", file=sys.stderr)
        os.execvp(command[0], command)
    for variable in (*_NOT_THE_JOBS_TO_SET, *(name for name in _LOCALE if name not in options.env)):
        os.environ.pop(variable, None)
    os.environ.update({name: value for name, value in vars(options).items() if name.startswith("ENROOT_") and value})
    name = "pyxis_" + (options.name or "{SLURM_JOB_ID}.{SLURM_STEP_ID}.{SLURM_LOCALID}".format_map(os.environ))
    unpack(options.image, name)
    try:
        status = run_task(name, command, options)
        if options.save:
            enroot.squash(enroot.rootfs(name), Path(options.save))
        return status
    finally:
        if not options.name:
            shutil.rmtree(enroot.rootfs(name))


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except OSError as error:
        sys.exit(f"pyxis: {error}")
