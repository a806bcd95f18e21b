"""The user's SSH key: ours, made on first use, or one of theirs."""

import base64
import hashlib
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from hyperpod.errors import HyperPodError
from hyperpod.files import write_file
from hyperpod.home import digest, folder, locked

_PUBLIC_KEY = re.compile(r"^[ \t]*((?:ssh|ecdsa|sk)-[\w@.-]+)[ \t]+(AAAA[A-Za-z0-9+/]+={0,2})(?=\s|$)", re.MULTILINE)
_LARGEST_KEY_FILE = 64 * 1024


class Key(NamedTuple):
    file: Path  # for IdentityFile: the private key, or the public half of one that the agent holds
    public: str  # type and key, without the comment


def public_keys(text: str) -> list[str]:
    """Only what has the shape of a public key, so that nothing else can ever be sent to a node."""
    return [f"{kind} {body}" for kind, body in _PUBLIC_KEY.findall(text)]


def choose_key(identity: str | Path | None) -> Key:
    """`identity` is either half of a pair, or the comment or fingerprint of a key in the agent."""
    if identity is None:
        return _own_key()
    path = Path(identity).expanduser().absolute()
    halves = [half for half in (Path(str(path).removesuffix(".pub")), path, Path(f"{path}.pub")) if half.is_file()]
    if not halves:
        return _agent_key(str(identity))
    texts = {half: _read(half) for half in halves}
    private = next((half for half, text in texts.items() if "PRIVATE KEY-----" in text), None)
    derived = _openssh("ssh-keygen", "-y", "-P", "", "-f", str(private)) if private else ""
    found = public_keys("\n".join((derived, *texts.values())))
    if found:
        return Key(private, found[0]) if private else _held_by_agent(found[0])
    if private:
        raise HyperPodError(
            f"cannot read the private key {private}, and there is no public key beside it",
            f"give it mode 600; if it has a passphrase, save the output of `ssh-keygen -y -f` as {private.name}.pub",
        )
    raise HyperPodError(f"{path} holds no SSH key", "pass a key made by ssh-keygen, or leave out --identity")


def _own_key() -> Key:
    private = folder("keys") / "id_ed25519"
    public = private.with_suffix(".pub")
    with locked("key"):
        if not private.exists():
            _openssh("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "hyperpod-kit", "-f", str(private))
    found = public_keys(_read(public)) if public.exists() else []
    return Key(private, found[0]) if found else choose_key(private)


def _agent_key(name: str) -> Key:
    for line in _openssh("ssh-add", "-L").splitlines():
        for public in public_keys(line):
            hashed = base64.b64encode(hashlib.sha256(base64.b64decode(public.split()[1])).digest()).decode()
            if name in (line.removeprefix(public).strip(), f"SHA256:{hashed.rstrip('=')}"):
                return _held_by_agent(public)
    raise HyperPodError(
        f"{name!r} is neither a key file nor a key in your SSH agent",
        "pass a path, or a comment or fingerprint from `ssh-add -l`",
    )


def _held_by_agent(public: str) -> Key:
    path = folder("keys") / f"{digest(public)}.pub"
    write_file(path, f"{public}\n")
    return Key(path, public)


def _read(path: Path) -> str:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(_LARGEST_KEY_FILE)


def _openssh(*argv: str) -> str:
    try:
        return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace").stdout
    except FileNotFoundError:
        raise HyperPodError(f"{argv[0]} is not installed", "install OpenSSH; `hp doctor` says how") from None
