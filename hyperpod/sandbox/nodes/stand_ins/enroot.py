#!/usr/bin/python3 -S
"""enroot 3.5's commands, settings and refusals. Containers are real, in a user namespace; registries are made up."""

import argparse
import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

from hyperpod.sandbox.nodes.stand_ins import registry

_DEFAULTS = {
    "ENROOT_CONFIG_PATH": "${XDG_CONFIG_HOME:-$HOME/.config}/enroot",
    "ENROOT_CACHE_PATH": "${XDG_CACHE_HOME:-$HOME/.cache}/enroot",
    "ENROOT_DATA_PATH": "${XDG_DATA_HOME:-$HOME/.local/share}/enroot",
    "ENROOT_TEMP_PATH": "${TMPDIR:-/tmp}",
    **dict.fromkeys(("ENROOT_MOUNT_HOME", "ENROOT_ROOTFS_WRITABLE", "ENROOT_REMAP_ROOT"), "no"),
}
# Made-up images hold no programs. They borrow the node's, but for /usr/local, which is the image's own.
_BORROWED = "/usr/bin /usr/lib /usr/lib64 /usr/sbin /usr/share /opt/python3.10 /etc/alternatives"
_FROM_THE_HOST = "/dev /proc /sys /etc/hosts /etc/resolv.conf /etc/passwd /etc/group"
_NEW_USER_AND_MOUNTS = 0x10000000 | 0x20000
_READ_ONLY, _LOCKED, _REMOUNT, _BIND, _RECURSIVE = 1, 2 | 4 | 8, 32, 4096, 16384


def fail(message: str) -> NoReturn:
    sys.exit(f"[ERROR] {message}")


def setting(name: str) -> str:
    if name in os.environ:
        return os.environ[name]
    lines = (line.replace("=", " ", 1).split(None, 1) for line in Path("/etc/enroot/enroot.conf").open())  # noqa: SIM115
    text = next((words[1].strip() for words in lines if words[:1] == [name]), _DEFAULTS[name])
    return subprocess.check_output(["bash", "-c", f'printf %s "{text}"'], text=True)


def is_on(name: str) -> bool:
    return setting(name).lower() not in ("", "n", "no", "0", "false")


def rootfs(name: str) -> Path:
    data = Path(setting("ENROOT_DATA_PATH"))
    data.mkdir(parents=True, exist_ok=True)
    return data / name


def import_image(uri: str, output: Path) -> None:
    if output.exists():
        fail(f"File already exists: {output}")
    if Path(setting("ENROOT_TEMP_PATH")).resolve().is_relative_to("/fsx"):
        fail("enroot-aufs2ovlfs: failed to create ovlfs whiteout: Operation not permitted")
    with tempfile.TemporaryDirectory(dir=setting("ENROOT_TEMP_PATH")) as layers:
        registry.pull(uri, Path(setting("ENROOT_CONFIG_PATH"), ".credentials"), Path(layers))
        print("[INFO] Creating squashfs filesystem...", file=sys.stderr)
        if uri.endswith(":broken"):
            output.write_bytes(bytes(4096))
            fail("Write failed because No space left on device")
        squash(Path(layers), output)


def squash(folder: Path, output: Path) -> None:
    folder.chmod(0o755)
    subprocess.run(["mksquashfs", folder, output, "-all-root", "-noappend", "-quiet", "-no-progress"], check=True)


def create(image: Path, name: str) -> None:
    if not image.is_file():
        fail(f"No such file or directory: {image}")
    if rootfs(name).exists():
        fail(f"File already exists: {rootfs(name)}")
    if subprocess.run(["unsquashfs", "-quiet", "-no-progress", "-dest", rootfs(name), image]).returncode:
        fail(f"Invalid image format: {image}")


def start(name: str, command: list[str], mounts: list[str], kept: list[str], workdir: str = "/") -> NoReturn:
    """`kept` names the variables whose values win over the image's."""
    root = rootfs(name)
    if not root.is_dir():
        fail(f"No such file or directory: {root}")
    as_root, writable = is_on("ENROOT_REMAP_ROOT"), is_on("ENROOT_ROOTFS_WRITABLE")
    home = [os.environ["HOME"]] if is_on("ENROOT_MOUNT_HOME") else []
    image_variables = dict(line.split("=", 1) for line in (root / "etc/environment").read_text().splitlines())
    environment = {**os.environ, **image_variables, **{key: os.environ[key] for key in kept if key in os.environ}}
    _enter_namespaces(as_root)
    _mount(str(root), root, _BIND)
    _mount("tmpfs", root / "tmp", 0, b"tmpfs")
    for mount in (*(f"{path}:{path}:ro" for path in _BORROWED.split()), *_FROM_THE_HOST.split(), *home, *mounts):
        _bind(root, *mount.split(":"))
    if not writable:
        _make_read_only(root)
    os.chroot(root)
    os.chdir(workdir)
    os.execvpe(command[0], command, environment)


def _enter_namespaces(as_root: bool) -> None:
    user, group = os.getuid(), os.getgid()
    if ctypes.CDLL(None).unshare(_NEW_USER_AND_MOUNTS):
        fail("enroot-nsenter: failed to create user namespace")
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{0 if as_root else user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{0 if as_root else group} {group} 1")


def _bind(root: Path, source: str, inside: str = "", flags: str = "") -> None:
    target = root / (inside or source).lstrip("/")
    if not os.path.exists(source):
        if source in _BORROWED.split():
            return
        fail(f"enroot-mount: failed to mount: {source} at {target}: No such file or directory")
    (target if os.path.isdir(source) else target.parent).mkdir(parents=True, exist_ok=True)
    if not target.exists():
        target.touch()
    _mount(source, target, _BIND | _RECURSIVE)
    if "ro" in flags.replace(",", "+").split("+"):
        _make_read_only(target)


def _make_read_only(target: Path) -> None:
    _mount("", target, _BIND | _REMOUNT | _READ_ONLY | os.statvfs(target).f_flag & _LOCKED)


def _mount(source: str, target: Path, flags: int, kind: bytes | None = None) -> None:
    if ctypes.CDLL(None, use_errno=True).mount(os.fsencode(source), bytes(target), kind, ctypes.c_ulong(flags), None):
        fail(f"enroot-mount: failed to mount: {source} at {target}: {os.strerror(ctypes.get_errno())}")


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="enroot")
    verbs = parser.add_subparsers(dest="verb", required=True)
    for verb in ("version", "list", "import", "export", "create", "remove", "start"):
        options = verbs.add_parser(verb)
        if verb not in ("version", "list"):
            options.add_argument("subject")
        if verb in ("import", "export"):
            options.add_argument("-o", "--output", type=Path)
    verbs.choices["create"].add_argument("-n", "--name")
    verbs.choices["remove"].add_argument("-f", "--force", action="store_true")
    verbs.choices["start"].add_argument("-r", "--root", action="store_true")
    verbs.choices["start"].add_argument("-w", "--rw", action="store_true")
    verbs.choices["start"].add_argument("-m", "--mount", action="append", default=[])
    verbs.choices["start"].add_argument("command", nargs=argparse.REMAINDER)
    return parser.parse_args()


def main() -> None:
    given = _parse()
    match given.verb:
        case "version":
            print("3.5.0")
        case "list":
            sys.stdout.writelines(f"{path.name}\n" for path in sorted(rootfs("").iterdir()))
        case "import":
            image = given.subject.rpartition("#")[2].removeprefix("docker://").replace("/", "+").replace(":", "+")
            import_image(given.subject, given.output or Path(f"{image}.sqsh"))
        case "export":
            squash(rootfs(given.subject), given.output or Path(f"{given.subject}.sqsh"))
        case "create":
            create(Path(given.subject), given.name or Path(given.subject).stem)
        case "remove":
            shutil.rmtree(rootfs(given.subject))
        case "start":
            switches = {"ENROOT_REMAP_ROOT": given.root, "ENROOT_ROOTFS_WRITABLE": given.rw}
            os.environ.update({name: "y" for name, on in switches.items() if on})
            start(given.subject, given.command or ["sh"], given.mount, [])


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        fail(str(error))
