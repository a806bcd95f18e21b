"""A real S3 server on loopback. Unlike the local AWS, it verifies every signature and checksum."""

import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

from hyperpod.errors import Say
from hyperpod.sandbox.tools import PEERS
from hyperpod.waiting import polls


@contextmanager
def minio(folder: Path, say: Say) -> Iterator[dict[str, str]]:
    """Yield the variables that lead AWS clients to it."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    secret = os.urandom(16).hex()
    env = {"MINIO_ROOT_USER": "local", "MINIO_ROOT_PASSWORD": secret, "MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    argv = [str(PEERS.install(say) / "minio"), "server", "--quiet", f"--address=127.0.0.1:{port}", f"{folder}/data"]
    with subprocess.Popen(argv, env=env | {"HOME": str(folder)}, stdout=subprocess.DEVNULL) as server:
        try:
            for _ in polls(60, "MinIO to start"):
                if _is_ready(port):
                    break
            yield {
                "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
                "AWS_ACCESS_KEY_ID": "local",
                "AWS_SECRET_ACCESS_KEY": secret,
            }
        finally:
            server.kill()


def _is_ready(port: int) -> bool:
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    with suppress(OSError):
        connection.request("GET", "/minio/health/cluster")
        with connection.getresponse() as response:
            connection.close()
            return response.status == 200
    return False
