"""What turns the Debian image into something like HyperPod's AMI.

It is a thin layer over the image, made anew for each sandbox, so that changing a stand-in needs no rebuild.
"""

import os
import secrets
import shutil
import stat
import subprocess
from pathlib import Path

from filelock import FileLock

from hyperpod.sandbox.nodes.image import PYTHON_PREFIX
from hyperpod.sandbox.nodes.machine import Machine
from hyperpod.sandbox.nodes.rack import IMAGE, NODES, PATH, Rack

_HERE = Path(__file__).parent
_STAND_INS = "opt/stand-ins"
_SLURM_CLIENTS = """
    sacct sacctmgr salloc sattach sbatch sbcast scancel scontrol scrontab sdiag sinfo sprio squeue sreport srun sshare
    sstat strigger
"""
_FOLDERS = """
    fsx opt/dlami/nvme opt/ml/config opt/sagemaker_cluster opt/slurm/bin usr/bin usr/local/lib/slurm var/lib/ami
    var/log/aws/clusters var/spool/slurmd var/spool/slurmctld
"""
_BOOT = "etc/systemd/system/multi-user.target.wants"
_LINKS = {
    "etc/slurm": "../opt/slurm/etc",
    "opt/slurm/include": "/usr/include",
    **dict.fromkeys(("usr/bin/python3", "usr/bin/python3.10"), f"{PYTHON_PREFIX}/bin/python3.10"),
    **{f"opt/slurm/sbin/{name}": f"/usr/sbin/{name}" for name in ("slurmctld", "slurmd", "slurmdbd")},
    **{f"usr/bin/{name}": f"/{_STAND_INS}/{name.replace('-', '_')}.py" for name in ("docker", "enroot", "nvidia-smi")},
    "usr/sbin/mount.lustre": f"/{_STAND_INS}/mount_lustre.py",
    f"{_STAND_INS}/hyperpod/sandbox/nodes/stand_ins": f"/{_STAND_INS}",  # so that they import each other as here
    **{f"{_BOOT}/{name}.service": f"../{name}.service" for name in ("ami-boot", "ami-booted", "containerd", "docker")},
}
_HIDDEN = [
    *(f"usr/bin/{name}" for name in _SLURM_CLIENTS.split()),
    *(f"usr/lib/systemd/system/{name}.service" for name in ("slurmctld", "slurmd", "slurmdbd")),
    *(f"etc/init.d/{name}" for name in ("mariadb", "slurmctld", "slurmd", "slurmdbd")),
    "usr/sbin/sss_cache",  # useradd calls it, and it complains at length while sssd has no settings
    *(f"etc/logrotate.d/{name}" for name in ("slurmctld", "slurmd", "slurmdbd")),
    *(f"{_BOOT}/{name}.service" for name in ("mariadb", "slapd", "slurmctld", "slurmd", "slurmdbd", "sssd")),
]
_MASKED = """
    apt-daily.timer apt-daily-upgrade.timer console-getty.service dpkg-db-backup.timer fstrim.timer getty.target
    ldconfig.service sshd-keygen.service systemd-firstboot.service systemd-journal-catalog-update.service
    systemd-logind.service systemd-remount-fs.service systemd-sysusers.service systemd-update-done.service
"""
FORGET_ON_REBOOT = """
findmnt --list --noheadings --output TARGET | grep "^$1/" | xargs -r umount --lazy
rm -rf "$1/../volumes$2"/*
"""


def lay_out(rack: Rack, image: Path) -> None:
    layer = rack.nodes / ".ami"
    unwanted = shutil.ignore_patterns("__pycache__", "__init__.py")
    shutil.copytree(_HERE / "ami_files", layer, ignore=unwanted)
    shutil.copytree(_HERE / "stand_ins", layer / _STAND_INS, ignore=unwanted)
    for folder in _FOLDERS.split():
        (layer / folder).mkdir(parents=True, exist_ok=True)
    shutil.copy(_HERE.parent / "lustre/lfs", layer / "usr/bin/lfs")
    for path in (layer, *layer.rglob("*")):  # neither a wheel nor the user's umask keeps modes
        path.chmod(0o755 if path.is_dir() or path.read_bytes().startswith(b"#!") else 0o644)
    for name in _SLURM_CLIENTS.split():
        shutil.copy(image / "usr/bin" / name, layer / "opt/slurm/bin")
    masks = {f"etc/systemd/system/{unit}": "/dev/null" for unit in _MASKED.split()}
    for link, target in {**_LINKS, **masks}.items():
        (layer / link).parent.mkdir(parents=True, exist_ok=True)
        (layer / link).symlink_to(target)
    for hidden in _HIDDEN:
        (layer / hidden).parent.mkdir(parents=True, exist_ok=True)
        os.mknod(layer / hidden, stat.S_IFCHR)  # how an overlay hides a lower file
    shutil.chown(layer / "var/spool/slurmctld", *_account(image, "slurm"))
    _compile_pyxis(rack)
    (rack.nodes / ".hosts").write_text("127.0.0.1 localhost\n")


def personalise(machine: Machine, munge_key: bytes) -> None:
    """Give a node that has not yet booted its keys, and its way to the local AWS."""
    key = machine.path("/etc/munge/munge.key")
    key.write_bytes(munge_key)
    key.chmod(0o400)
    shutil.chown(key, *_account(machine.path(""), "munge"))
    host_key = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "/etc/ssh/ssh_host_ed25519_key"]
    subprocess.run(["chroot", machine.path(""), *host_key], check=True, env={"PATH": PATH})
    variables = [f"{name}={value}" for name, value in machine.hardware.environment.items()]
    for path, text in {
        "/etc/machine-id": secrets.token_hex(16),
        "/etc/environment": "\n".join([f"PATH={PATH}", *variables]),
        "/etc/systemd/system.conf": f"[Manager]\nDefaultEnvironment={' '.join(variables)}",
    }.items():
        machine.path(path).unlink(missing_ok=True)
        machine.path(path).write_text(text + "\n")


def add_host_name(rack: Rack, address: str, name: str) -> None:
    """All nodes share one /etc/hosts, in place of the VPC's DNS."""
    with FileLock(rack.nodes / ".lock"), (rack.nodes / ".hosts").open("a") as hosts:
        hosts.write(f"{address} {name}\n")


def drop_host_name(rack: Rack, address: str) -> None:
    with FileLock(rack.nodes / ".lock"), (rack.nodes / ".hosts").open("r+") as hosts:
        kept = [line for line in hosts if not line.startswith(f"{address} ")]
        hosts.seek(0)
        hosts.writelines(kept)
        hosts.truncate()


def _compile_pyxis(rack: Rack) -> None:
    script = f"""
        mkdir /run/cc
        mount -t overlay overlay -o lowerdir={NODES}/.ami:{IMAGE} /run/cc
        mount --bind {NODES}/.ami/usr/local/lib/slurm /run/cc/mnt
        TMPDIR=/mnt chroot /run/cc gcc -shared -fPIC -o /mnt/spank_pyxis.so /{_STAND_INS}/spank_pyxis.c
        TMPDIR=/mnt chroot /run/cc gcc -shared -fPIC -o /mnt/spank_auto_resume.so /{_STAND_INS}/spank_auto_resume.c
    """
    rack.run("unshare", "--mount", "sh", "-ec", script)


def _account(root: Path, name: str) -> tuple[int, int]:
    accounts = (line.split(":") for line in (root / "etc/passwd").read_text().splitlines())
    return next((int(fields[2]), int(fields[3])) for fields in accounts if fields[0] == name)
