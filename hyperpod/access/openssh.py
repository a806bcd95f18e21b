"""How OpenSSH is set up and driven, for `hp` and for plain `ssh` alike."""

import json
import os
import shlex
import socket
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

from hyperpod.access.roster import Roster
from hyperpod.access.ssm import Session
from hyperpod.errors import HyperPodError
from hyperpod.home import folder, home
from hyperpod.target import Target

OLDEST_VERSION = (8, 5)  # the first with KnownHostsCommand
IDLE_SECONDS = 600

SETTINGS = {
    "StrictHostKeyChecking": "yes",
    "UserKnownHostsFile": "/dev/null",
    "GlobalKnownHostsFile": "/dev/null",
    "UpdateHostKeys": "no",
    "CheckHostIP": "no",
    "IdentitiesOnly": "yes",
    "PreferredAuthentications": "publickey",
    "Compression": "yes",  # SSM carries 0.6 MiB/s
    "ServerAliveInterval": "10",  # notices a dead node, and keeps SSM from ending an idle session
    "ServerAliveCountMax": "3",
}

# A socket's path holds 103 bytes on macOS; its name takes 24, and ssh adds 17 while it makes one.
_LONGEST_SOCKET_FOLDER = 103 - 24 - 17
_DETACH = "import os, sys; os.setsid(); os.execv(sys.argv[1], sys.argv[1:])"


def literal(text: str | Path) -> str:
    return str(text).replace("%", "%%")


def quoted(path: str | Path) -> str:
    """A path as one word of ssh's configuration."""
    return json.dumps(str(path), ensure_ascii=False)


def proxy_settings(target: Target, roster: Roster, node: str, key_file: Path) -> dict[str, str]:
    """With these, ssh finds the node, and checks its key, by itself. It runs our proxy in an environment of its own."""
    identity = str(key_file) if target.identity else ""
    cluster = [target.name, roster.region, roster.account, target.chosen_profile or "", identity]
    argv = ["/usr/bin/env", f"HP_HOME={home()}", sys.executable, "-P", "-m", "hyperpod.access.proxy", *cluster]
    proxy = [*map(literal, argv), node, "%r"]
    return {
        **SETTINGS,
        "IdentityFile": quoted(literal(key_file)),
        "ProxyCommand": shlex.join(proxy),
        "KnownHostsCommand": shlex.join([*proxy, "%I", "%K"]),
    }


def arguments(settings: dict[str, str]) -> list[str]:
    """The user's own ssh configuration is left out, so that no `Host *` block can break or weaken these."""
    return ["-F", "/dev/null", *(f"-o{name}={value}" for name, value in settings.items())]


def is_listening(master: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(master)) == 0


def control(master: Path, operation: str) -> bool:
    argv = ["ssh", "-F", "/dev/null", "-S", literal(master), "-O", operation, "node"]
    return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0


def close_masters(cluster_id: str) -> None:
    for master in socket_folder().glob(f"{cluster_id}-*"):
        control(master, "exit")
        master.unlink(missing_ok=True)
    for lock in folder("locks").glob(f"login-{cluster_id}-*"):
        lock.unlink(missing_ok=True)


def start_master(settings: dict[str, str], host: str, host_keys: Path, session: Session, may_ask: bool) -> str:
    """Log in through a session that is already granted, and stay in the background. Returns ssh's complaint, if any."""
    # Python starts only for a key that is not on file, as on a re-imaged node.
    on_file = 'test "$1" = HOSTNAME || exit 0; grep -F -e "$2" "$3" || { shift 3; exec "$@"; }'
    check = shlex.join(["/bin/sh", "-c", on_file, "sh", "%I", "%K", literal(host_keys)])
    # The plugin outlives this command, so it must not hear the terminal's Ctrl-C or hang-up. It leaves the terminal
    # with ssh, unless ssh needs that to ask for a passphrase.
    plugin = [sys.executable, "-IS", "-c", _DETACH, *session.argv] if may_ask else session.argv
    settings = settings | {
        "ProxyCommand": literal(shlex.join(plugin)),
        "KnownHostsCommand": f"{check} {settings['KnownHostsCommand']}",
        "KexAlgorithms": "-sntrup761*",  # slow to compute; ML-KEM is still preferred
        "ControlMaster": "yes",
        "ControlPersist": str(IDLE_SECONDS),
        "ConnectTimeout": "90",
        "LogLevel": "ERROR",
        "BatchMode": "no" if may_ask else "yes",
    }
    # Nothing of the caller's is handed on: a pipe that the master held open would hang whoever reads it.
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            status = subprocess.call(
                ["ssh", *arguments(settings), "-N", "-f", host],
                env=session.env | {"SHELL": "/bin/sh"},
                start_new_session=not may_ask,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                cwd="/",
            )
        except FileNotFoundError:
            raise HyperPodError("ssh is not installed", "install OpenSSH; `hp doctor` says how") from None
        log.seek(0)
        return (log.read().strip() or f"ssh exited with {status}") if status else ""


def socket_folder() -> Path:
    if len(os.fsencode(home() / "sockets")) <= _LONGEST_SOCKET_FOLDER and "$" not in str(home()):
        return folder("sockets")
    path = Path(f"/tmp/hyperpod-{os.getuid()}")
    path.mkdir(mode=0o700, exist_ok=True)
    status = path.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise HyperPodError(f"{path} is not a private folder of yours", "remove it, or set HP_HOME to a short path")
    return path
