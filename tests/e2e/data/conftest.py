"""`hp data` against MinIO, which verifies signatures and checksums as S3 does."""

import contextlib
import http.client
import http.server
import os
import socket
import threading
import uuid
from urllib.parse import urlsplit

import boto3
import pytest

from hyperpod.data.pull import PullOptions, pull
from hyperpod.data.push import PushOptions, push
from hyperpod.errors import Progress
from hyperpod.sandbox.minio import minio
from hyperpod.target import Target


class Store(Progress):
    """A new bucket. Pushes go to its `data/`."""

    def __init__(self, s3):
        self.s3, self.bucket, self.said = s3, uuid.uuid4().hex, []
        super().__init__(self.said.append)
        self.url = f"s3://{self.bucket}/data"
        s3.create_bucket(Bucket=self.bucket)

    def push(self, source, below="", **options):
        return push(Target(), str(source), self.url + below, PushOptions(**options), self)

    def pull(self, target, below="", **options):
        return pull(Target(), self.url + below, str(target), PullOptions(**options), self)

    def paths(self, prefix="data/"):
        pages = self.s3.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=prefix)
        return sorted(filter(None, (item["Key"].removeprefix(prefix) for p in pages for item in p.get("Contents", ()))))

    def get(self, path):
        reply = self.s3.get_object(Bucket=self.bucket, Key=f"data/{path}")
        return reply | {"Body": reply["Body"].read()}

    def put(self, path, body=b"", **metadata):
        metadata = {f"file-{name}": value for name, value in metadata.items()}
        self.s3.put_object(Bucket=self.bucket, Key=f"data/{path}", Body=body, Metadata=metadata)


@pytest.fixture(scope="session")
def minio_server(tmp_path_factory):
    with minio(tmp_path_factory.mktemp("minio"), print) as variables:
        session = boto3.Session(variables["AWS_ACCESS_KEY_ID"], variables["AWS_SECRET_ACCESS_KEY"])
        yield variables, session.client("s3", "us-east-1", endpoint_url=variables["AWS_ENDPOINT_URL"])


@pytest.fixture
def store(minio_server, monkeypatch, tmp_path):
    variables, s3 = minio_server
    for name, value in (variables | {"HP_HOME": str(tmp_path / "home")}).items():
        monkeypatch.setenv(name, value)
    return Store(s3)


@pytest.fixture
def tree(tmp_path):
    """`tree({"a/b": b"bytes", "empty/": None, "link": "target"})` makes a folder."""

    def make(entries, name="source"):
        root = tmp_path / name
        root.mkdir(exist_ok=True)
        for path, content in entries.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                (root / path).mkdir()
            elif isinstance(content, str):
                (root / path).symlink_to(content)
            else:
                (root / path).write_bytes(content)
        return root

    return make


@pytest.fixture
def relay(store, monkeypatch):
    """Between `hp` and MinIO. `relay.interfere(method, path, headers)` may wait, or give (status, headers, body)."""
    upstream = urlsplit(os.environ["AWS_ENDPOINT_URL"]).netloc

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        wbufsize = 2**16

        def handle(self):
            with contextlib.suppress(ConnectionError):
                super().handle()

        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.seen.append((self.command, self.path))
            status, headers, reply = server.interfere(self.command, self.path, self.headers) or self.forward(body)
            if self.command != "HEAD":
                reply = server.garble(self.command, self.path, reply)
                headers = headers | {"Content-Length": len(reply)}
            self.send_response_only(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply)

        def forward(self, body):
            with contextlib.closing(http.client.HTTPConnection(upstream)) as connection:
                connection.request(self.command, self.path, body, self.headers)
                reply = connection.getresponse()
                return reply.status, {k: v for k, v in reply.getheaders() if k != "Transfer-Encoding"}, reply.read()

        do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = answer

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 512

    with Server(("127.0.0.1", 0), Handler) as server:
        server.seen, server.interfere, server.garble = [], lambda *request: None, lambda method, path, body: body
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


@pytest.fixture
def closed_port():
    """Ours, so that nothing else can answer there."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]
