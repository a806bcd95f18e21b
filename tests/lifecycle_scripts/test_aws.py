import calendar
import json
import random
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import quote, urlencode

import pytest
from botocore import auth, awsrequest, credentials

from hyperpod.errors import HyperPodError
from hyperpod.lifecycle_scripts import aws, secrets_manager
from hyperpod.lifecycle_scripts.aws import AwsError, Credentials, Reply, Request, RoleClient, sign
from hyperpod.lifecycle_scripts.log import log_lines

SECRET = "arn:aws:secretsmanager:us-west-2:123456789012:secret:bind"


@pytest.mark.parametrize("service", ["s3", "sagemaker"])
def test_signatures_equal_botocores(service):
    chance = random.Random(1)

    def text():
        return "".join(chance.choices("ab-.~ /+=&%é日", k=chance.randint(1, 8)))

    for _ in range(50):
        query = urlencode({text(): chance.choice(["", text()]) for _ in range(chance.randint(0, 4))}, quote_via=quote)
        url = f"https://h.example.com:8443/{quote(text()) if service == 's3' else ''}?{query}".rstrip("?")
        request = Request("PUT", url, {"X-Amz-Meta-Note": " a  b "}, text().encode())
        keys = ("AKID", text(), chance.choice(["", "token"]))
        theirs = awsrequest.AWSRequest("PUT", url, dict(request.headers), request.body)
        signer = auth.S3SigV4Auth if service == "s3" else auth.SigV4Auth
        signer(credentials.Credentials(*keys), service, "us-west-2").add_auth(theirs)
        now = calendar.timegm(time.strptime(theirs.headers["X-Amz-Date"], "%Y%m%dT%H%M%SZ"))
        ours = sign(request, service, "us-west-2", Credentials(*keys), now)
        assert ours["authorization"] == theirs.headers["Authorization"]


@pytest.fixture
def server(monkeypatch):
    """A loopback AWS and metadata service: it sends `.replies` in turn and then `{}`."""
    state = SimpleNamespace(replies=[], seen=[], lifetime=3600, issued=0)

    class Handler(BaseHTTPRequestHandler):
        protocol_version, wbufsize = "HTTP/1.1", -1

        def answer(self):
            self.rfile.read(int(self.headers["content-length"] or 0))
            if self.path.startswith("/latest/"):
                status, body = self.metadata()
            else:
                state.seen.append(SimpleNamespace(path=self.path, headers=self.headers, port=self.client_address[1]))
                status, body = state.replies.pop(0) if state.replies else (200, "{}")
            if not status:
                return self.connection.shutdown(socket.SHUT_RDWR)
            self.send_response(status)
            self.send_header("content-length", len(body))
            self.end_headers()
            return self.wfile.write(body.encode())

        def metadata(self):
            if self.command == "PUT":
                return 200, "session"
            if self.headers["x-aws-ec2-metadata-token"] != "session":
                return 401, ""
            if self.path.endswith("/"):
                return 200, "role"
            state.issued += 1
            ends = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + state.lifetime))
            keys = {"AccessKeyId": "K", "SecretAccessKey": "S", "Token": f"T{state.issued}", "Expiration": ends}
            return 200, json.dumps(keys)

        do_GET = do_PUT = do_POST = answer

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.005,), daemon=True).start()
        for name in ("AWS_ENDPOINT_URL", "AWS_EC2_METADATA_SERVICE_ENDPOINT"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{listener.server_port}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "key")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "secret")
        monkeypatch.setattr(aws.random, "uniform", lambda *_: 0)
        yield state
        listener.shutdown()


def test_passing_faults_are_retried(server):
    server.replies = [(503, "<Code>SlowDown</Code>"), (0, ""), (400, '{"__type": "ThrottlingException"}')]
    server.replies += [(200, "<Error><Code>InternalError</Code></Error>"), (200, "done")]
    assert RoleClient("us-west-2").s3("POST", "b", "a key", query={"uploadId": "1"}).body == b"done"
    assert [request.path for request in server.seen] == ["/b/a%20key?uploadId=1"] * 5


def test_an_object_that_looks_like_an_error_is_read(server):
    server.replies = [(200, "<Error>")]
    assert RoleClient("us-west-2").s3("GET", "b", "k").body == b"<Error>"


def test_retries_end(server):
    server.replies = [(500, "")] * 99
    with pytest.raises(AwsError, match="GET s3://b/k was refused with 500"):
        RoleClient("us-west-2").s3("GET", "b", "k")
    assert len(server.seen) == aws.ATTEMPTS


def test_each_thread_keeps_one_connection(server):
    client = RoleClient("us-west-2")
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: client.call("sagemaker", "ListTags", {}), range(20))) == [{}] * 20
    assert len({request.port for request in server.seen}) <= 3


@pytest.mark.parametrize(("lifetime", "tokens"), [(3600, ["T1", "T1"]), (60, ["T1", "T2"])])
def test_the_roles_credentials_are_renewed_before_they_expire(server, monkeypatch, lifetime, tokens):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "false")  # the fixture's server plays the service
    server.lifetime, client = lifetime, RoleClient("us-west-2")
    for _ in tokens:
        client.s3("GET", "b", "k")
    assert [request.headers["x-amz-security-token"] for request in server.seen] == tokens


def test_a_disabled_metadata_service_is_not_asked(server, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with pytest.raises(AwsError, match="no AWS credentials"):
        RoleClient("us-west-2").s3("GET", "b", "k")
    assert server.issued == 0


def test_without_an_endpoint_the_hosts_are_awss(monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL", raising=False)
    urls = []
    monkeypatch.setattr(
        RoleClient, "_send", lambda _, __, ___, request: urls.append(request.url) or Reply(200, {}, b"")
    )
    RoleClient("us-west-2").call("sagemaker", "ListTags", {})
    RoleClient("us-west-2").s3("GET", "a.b", "k")
    RoleClient("cn-north-1").s3("GET", "b", "k")
    assert urls == [
        "https://api.sagemaker.us-west-2.amazonaws.com/",
        "https://s3.us-west-2.amazonaws.com/a.b/k",
        "https://b.s3.cn-north-1.amazonaws.com.cn/k",
    ]


def test_a_denied_secret_fails_at_once_and_names_the_call(server):
    server.replies = [(400, '{"__type": "x#AccessDeniedException", "Message": "not allowed"}')]
    with pytest.raises(HyperPodError, match="GetSecretValue was refused with AccessDeniedException: not allowed"):
        secrets_manager.read_login(SECRET)
    assert len(server.seen) == 1


@pytest.mark.parametrize(
    ("stored", "login"),
    [
        ("p#ss w0rd\r\n", ("", "p#ss w0rd")),
        ("987654", ("", "987654")),
        ('{"username":"u","password":"Zq9"}', ("u", "Zq9")),
    ],
)
def test_a_password_is_read_and_kept_out_of_the_log(server, stored, login):
    server.replies = [(200, json.dumps({"SecretString": stored}))]
    assert secrets_manager.read_login(SECRET) == login
    assert log_lines("step", f"error near {login[1]}").endswith("error near [secret]\n")


@pytest.mark.parametrize("stored", ["", "two\nlines", '{"pass": "x"}'])
def test_a_secret_that_cannot_be_a_password_is_refused(server, stored):
    server.replies = [(200, json.dumps({"SecretString": stored}))]
    with pytest.raises(HyperPodError, match="must be one line"):
        secrets_manager.read_login(SECRET)
