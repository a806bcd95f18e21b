"""The nodes' root file system: Debian 13, whose Slurm is the AMI's 24.11, with the AMI's Python 3.10."""

import hashlib
import shutil
import subprocess
from pathlib import Path

from filelock import FileLock

from hyperpod.errors import HyperPodError, Say, quiet
from hyperpod.sandbox.cache import cache
from hyperpod.sandbox.tools import Toolset

SUITE = "trixie"
PACKAGES = """
    acl awscli ca-certificates cron curl dbus gcc gettext-base git iproute2 jq ldap-utils less libc6-dev libnss-sss
    libpam-sss libslurm-dev logrotate mariadb-server munge openssh-server openssl perl procps rsync slapd slurm-client
    slurmctld slurmd slurmdbd squashfs-tools sssd-ldap sssd-tools sudo systemd systemd-sysv tzdata xz-utils zstd
"""
PYTHON = ("python 3.10.*", "pip")
PYTHON_PREFIX = "/opt/python3.10"
# Keys made while installing would be the same on every node of every sandbox.
_FORGET_KEYS = 'rm -f "$1"/etc/ssh/ssh_host_* "$1"/etc/munge/munge.key'
_ADD_UBUNTU = 'chroot "$1" useradd --create-home --uid 1000 --groups sudo --shell /bin/bash ubuntu'
# Each controller copies MariaDB's files before it writes to them, so they are made small.
_SMALL_DATABASE = (
    'mkdir -p "$1"/etc/mysql/conf.d && printf "[mysqld]\\ninnodb_log_file_size=8M\\ninnodb_undo_tablespaces=0\\n"'
    ' > "$1"/etc/mysql/conf.d/small.cnf'
)


def image_folder() -> Path:
    recipe = repr((SUITE, PACKAGES.split(), PYTHON, _FORGET_KEYS, _ADD_UBUNTU, _SMALL_DATABASE))
    return cache() / f"node-image-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"


def ensure_image(say: Say = quiet) -> Path:
    """The image's folder, built first if need be. Callers that come during a build wait for it."""
    image = image_folder()
    with FileLock(image.with_suffix(".lock")):
        if not image.exists():
            say("Building the node image; this happens once and takes about a minute")
            partial = image.with_suffix(".partial")
            shutil.rmtree(partial, ignore_errors=True)
            _install_debian(partial, image.with_suffix(".log"))
            _install_python(partial)
            partial.rename(image)
    return image


def _install_debian(root: Path, log: Path) -> None:
    command = [
        *("unshare", "--mount"),  # so that a killed build leaves no mount behind
        *("mmdebstrap", "--variant=minbase", "--include=" + ",".join(PACKAGES.split())),
        *(f"--dpkgopt=path-exclude=/usr/share/{unread}/*" for unread in ("doc", "man", "locale", "info")),
        *(f"--customize-hook={hook}" for hook in (_FORGET_KEYS, _ADD_UBUNTU)),
        *(f"--essential-hook={_SMALL_DATABASE}", "--dpkgopt=force-unsafe-io", SUITE, str(root)),
    ]
    with log.open("wb") as output:
        failed = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output).returncode
    if failed:
        tail = "\n".join(log.read_text(errors="replace").splitlines()[-8:])
        raise HyperPodError(f"the node image could not be built:\n{tail}", fix=f"the whole log is {log}")


def _install_python(root: Path) -> None:
    python = Toolset("node-python", PYTHON, ())
    python.install(quiet)
    shutil.copytree(python.folder, root / PYTHON_PREFIX.lstrip("/"), symlinks=True)
    # Otherwise every node would compile the standard library for itself, during its set-up.
    compile_all = [f"{PYTHON_PREFIX}/bin/python3", "-m", "compileall", "-qq", "-j0", f"{PYTHON_PREFIX}/lib/python3.10"]
    subprocess.run(["chroot", root, *compile_all], stdin=subprocess.DEVNULL)
