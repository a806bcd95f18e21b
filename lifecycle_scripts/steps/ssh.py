"""Who may log in with which key. The listed keys stay on the node, so taking one off the list revokes it."""

from pathlib import Path

from hyperpod.errors import HyperPodError
from hyperpod.programs import run

from ..host import ensure_file
from ..node import Node
from ..systemd import systemctl
from .homes import KEY

LISTED_KEYS = Path("/etc/ssh/hyperpod-kit")
SERVER_FILE = Path("/etc/ssh/sshd_config.d/10-hyperpod-kit.conf")  # early: sshd takes the first value
CLIENT_FILE = Path("/etc/ssh/ssh_config.d/10-hyperpod-kit.conf")


def allow_logins(node: Node) -> None:
    keys = {user.name: user.public_keys for user in node.settings.users if user.public_keys}
    for name, lines in keys.items():
        ensure_file(LISTED_KEYS / name, "\n".join([*lines, ""]))
    for file in LISTED_KEYS.glob("*"):
        if file.name not in keys:
            file.unlink()
    ensure_file(CLIENT_FILE, client_config(node.controller_ip))
    configure_server(SERVER_FILE, f"AuthorizedKeysFile .ssh/authorized_keys {KEY}.pub {LISTED_KEYS}/%u\n")


def client_config(controller_ip: str) -> str:
    """A replaced node keeps its name and gets a new host key. No subnet is larger than a /16."""
    first, second, *_ = controller_ip.split(".")
    return f"""\
Host ip-{first}-{second}-* {first}.{second}.* localhost
    StrictHostKeyChecking no
    UserKnownHostsFile /dev/null
    LogLevel ERROR
"""


def configure_server(file: Path, text: str) -> None:
    """Open sessions carry on. A setting that sshd refuses is taken back, or the reload would lock everyone out."""
    if not ensure_file(file, text):
        return
    try:
        Path("/run/sshd").mkdir(exist_ok=True)  # missing until sshd first starts
        run(["sshd", "-t"])
    except HyperPodError:
        file.unlink()
        raise
    systemctl("try-reload-or-restart", "ssh")
