"""The nodes' one way to call AWS with their role. The image's Python need not have boto3, and may be 3.8."""

from __future__ import annotations

import hashlib
import hmac
import http.client
import json
import os
import random
import re
import ssl
import threading
import time
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode, urlsplit

from hyperpod.errors import HyperPodError
from hyperpod.waiting import retry

ATTEMPTS = 10
REFRESH_SECONDS = 240  # the metadata service offers new credentials five minutes before the old ones expire
JSON_APIS = {"sagemaker": ("api.sagemaker", "SageMaker"), "secretsmanager": ("secretsmanager", "secretsmanager")}
NO_ANSWER = "NoAnswer"
PASSING_CODES = re.compile(f"{NO_ANSWER}|Throttl|SlowDown|TooManyRequests|RequestTimeout|InternalError|ExpiredToken")


class AwsError(HyperPodError):
    """A refusal, with AWS's code such as `AccessDenied`; the status is 0 when nothing answered."""

    def __init__(self, message: str, code: str = "", status: int = 0) -> None:
        super().__init__(message)
        self.code, self.status = code, status


class Credentials(NamedTuple):
    key: str
    secret: str
    token: str = ""
    expires: float = float("inf")


class Request(NamedTuple):
    method: str
    url: str  # already quoted
    headers: Mapping[str, str]
    body: bytes = b""


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]  # with lower-case names
    body: bytes


def sign(request: Request, service: str, region: str, credentials: Credentials, now: float) -> dict[str, str]:
    """The request's headers, with Signature Version 4."""
    url, stamp = urlsplit(request.url), time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now))
    headers = {name.lower(): value for name, value in request.headers.items()}
    headers.update({"host": url.netloc, "x-amz-date": stamp})
    payload = headers.get("x-amz-content-sha256") or hashlib.sha256(request.body).hexdigest()
    if service == "s3":
        headers["x-amz-content-sha256"] = payload
    if credentials.token:
        headers["x-amz-security-token"] = credentials.token
    names = sorted(headers)
    query = "&".join(sorted(url.query.split("&"), key=lambda pair: pair.split("=")))
    listed = "".join(f"{name}:{' '.join(headers[name].split())}\n" for name in names)
    canonical = "\n".join((request.method, url.path, query, listed, ";".join(names), payload))
    scope = f"{stamp[:8]}/{region}/{service}/aws4_request"
    text = f"AWS4-HMAC-SHA256\n{stamp}\n{scope}\n{hashlib.sha256(canonical.encode()).hexdigest()}"
    digest = f"AWS4{credentials.secret}".encode()
    for part in (*scope.split("/"), text):
        digest = hmac.digest(digest, part.encode(), "sha256")
    proof = f"Credential={credentials.key}/{scope}, SignedHeaders={';'.join(names)}, Signature={digest.hex()}"
    return {**headers, "authorization": f"AWS4-HMAC-SHA256 {proof}"}


class RoleClient:
    """Safe to share between threads: each keeps its own connections alive."""

    def __init__(self, region: str) -> None:
        self.region = region
        self._endpoint = os.environ.get("AWS_ENDPOINT_URL", "").rstrip("/")
        self._credentials: Credentials | None = None
        self._tls: ssl.SSLContext | None = None
        self._lock, self._local = threading.RLock(), threading.local()

    def call(self, service: str, operation: str, request: Mapping[str, Any]) -> Any:
        host, target = JSON_APIS[service]
        headers = {"content-type": "application/x-amz-json-1.1", "x-amz-target": f"{target}.{operation}"}
        post = Request("POST", f"{self._origin(host)}/", headers, json.dumps(request).encode())
        return json.loads(self._send(service, f"{service}:{operation}", post).body or b"{}")

    def s3(
        self,
        method: str,
        bucket: str,
        key: str = "",
        *,
        query: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        body: bytes = b"",
    ) -> Reply:
        by_path = self._endpoint or "." in bucket  # S3's certificate does not cover dotted names
        url = f"{self._origin('s3')}/{bucket}" if by_path else self._origin(f"{bucket}.s3")
        url += f"/{quote(key)}" + (f"?{urlencode(query, quote_via=quote)}" if query else "")
        return self._send("s3", f"{method} s3://{bucket}/{key}", Request(method, url, headers or {}, body))

    def _origin(self, host: str) -> str:
        suffix = ".cn" if self.region.startswith("cn-") else ""
        return self._endpoint or f"https://{host}.{self.region}.amazonaws.com{suffix}"

    def _send(self, service: str, action: str, request: Request) -> Reply:
        after = (random.uniform(0.5, 1) * min(0.05 * 2**tries, 20) for tries in range(1, ATTEMPTS))
        return retry(lambda: self._send_once(service, action, request), after, _may_pass)

    def _send_once(self, service: str, action: str, request: Request) -> Reply:
        try:
            headers = sign(request, service, self.region, self._current_credentials(), time.time())
            reply = self._exchange(request._replace(headers=headers))
        except (OSError, http.client.HTTPException) as error:
            raise AwsError(f"{action} got no answer: {error}", NO_ANSWER) from None
        # S3 can refuse a copy or the end of a multipart upload after it has sent 200.
        if reply.status < 300 and (request.method == "GET" or b"<Error>" not in reply.body[:200]):
            return reply
        failure = _refusal(action, reply)
        if "ExpiredToken" in failure.code:
            self._credentials = None
        raise failure

    def _exchange(self, request: Request, timeout: float = 60) -> Reply:
        url, connections = urlsplit(request.url), vars(self._local)
        connection = connections.pop(url.netloc, None) or self._connection(url.scheme, url.netloc, timeout)
        try:
            path = f"{url.path}?{url.query}" if url.query else url.path
            connection.request(request.method, path, request.body or None, dict(request.headers))
            response = connection.getresponse()
            reply = Reply(response.status, {k.lower(): v for k, v in response.getheaders()}, response.read())
        except BaseException:
            connection.close()
            raise
        connections[url.netloc] = connection
        return reply

    def _connection(self, scheme: str, host: str, timeout: float) -> http.client.HTTPConnection:
        if scheme == "http":
            return http.client.HTTPConnection(host, timeout=timeout)
        with self._lock:  # one for all threads: loading the authorities takes 25 ms
            self._tls = self._tls or ssl.create_default_context()
        return http.client.HTTPSConnection(host, timeout=timeout, context=self._tls)

    def _current_credentials(self) -> Credentials:
        if key := os.environ.get("AWS_ACCESS_KEY_ID"):
            return Credentials(key, os.environ["AWS_SECRET_ACCESS_KEY"], os.environ.get("AWS_SESSION_TOKEN", ""))
        if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
            raise AwsError("no AWS credentials: none are in the environment, and the metadata service is disabled")
        with self._lock:
            credentials = self._credentials
            if not credentials or credentials.expires - time.time() < REFRESH_SECONDS:
                credentials = self._credentials = self._role_credentials()
            return credentials

    def _role_credentials(self) -> Credentials:
        origin = os.environ.get("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://169.254.169.254").rstrip("/")

        def ask(method: str, path: str, headers: Mapping[str, str]) -> str:
            reply = self._exchange(Request(method, f"{origin}/latest/{path}", headers), timeout=5)
            if reply.status != 200:
                raise OSError(f"the instance metadata service answered {reply.status} to {path}")
            return reply.body.decode().strip()

        session = {"x-aws-ec2-metadata-token": ask("PUT", "api/token", {"x-aws-ec2-metadata-token-ttl-seconds": "60"})}
        roles = "meta-data/iam/security-credentials/"
        found = json.loads(ask("GET", roles + ask("GET", roles, session), session))
        expires = datetime.fromisoformat(found["Expiration"][:19] + "+00:00").timestamp()
        return Credentials(found["AccessKeyId"], found["SecretAccessKey"], found["Token"], expires)


def _refusal(action: str, reply: Reply) -> AwsError:
    text = reply.body.decode(errors="replace")
    code = re.search(r'<Code>([^<]*)|"__type"\s*:\s*"(?:[^"#]*#)?([^"]*)', text)
    message = re.search(r'<Message>([^<]*)|"[Mm]essage"\s*:\s*"((?:[^"\\]|\\.)*)', text)
    name = "".join(code.groups("")) if code else str(reply.status)
    detail = f": {''.join(message.groups(''))}" if message else ""
    return AwsError(f"{action} was refused with {name}{detail}", name, reply.status)


def _may_pass(error: Exception) -> object:
    if not isinstance(error, AwsError):
        return False
    return error.status >= 500 or error.status == 429 or PASSING_CODES.search(error.code)
