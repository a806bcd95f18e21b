"""Asking `jobs.onnode` on the cluster."""

import hashlib
import io
from functools import cache
from pathlib import Path
from typing import Any

from hyperpod.access.connection import Connection
from hyperpod.access.ssm import Unreachable
from hyperpod.errors import HyperPodError

_HERE = Path(__file__).parents[1]


class Refused(HyperPodError):
    """The cluster heard the request, and said no."""


class SlurmRefused(Refused):
    """One of Slurm's programs failed, in its own words."""


@cache
def _sources() -> dict[str, bytes]:
    modules = sorted([*_HERE.glob("portable/*.py"), *_HERE.glob("onnode/*.py"), *_HERE.glob("onnode/jobs/*.py")])
    return {
        "__main__.py": b"from hyperpod.onnode.commands import main\nmain()\n",
        "hyperpod/__init__.py": b"",
        **{f"hyperpod/{path.relative_to(_HERE)}": path.read_bytes() for path in modules},
    }


def archive() -> bytes:
    import zipfile

    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as packed:
        for name, source in _sources().items():
            packed.writestr(name, source)
    return buffer.getvalue()


def ask(connection: Connection, verb: str, **arguments: object) -> Any:
    """One round trip; two on the first use of this version of the package."""
    digest = hashlib.sha256(b"".join(_sources().values())).hexdigest()[:16]
    request = {"digest": digest, "verb": verb, "arguments": arguments}
    reply = connection.call(_HERE / "onnode/gateway.py", request)
    if "missing" in reply:
        reply = connection.call(_HERE / "onnode/gateway.py", request | {"archive": archive().hex()})
    if "error" in reply:
        raise (SlurmRefused if reply["from_slurm"] else Refused)(reply["error"], reply["fix"])
    return reply["result"]


def is_outage(error: Exception) -> bool:
    """Whether the way to the cluster is cut. Logging in again takes a call to AWS, which fails in its own way."""
    if isinstance(error, HyperPodError):
        return isinstance(error, Unreachable)
    from botocore.exceptions import ConnectionError, HTTPClientError

    return isinstance(error, ConnectionError | HTTPClientError)
