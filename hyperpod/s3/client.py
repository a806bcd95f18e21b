"""Many S3 requests at once, on awscrt: paced, retried, and cancelled cleanly.

A task is a generator that yields requests and is sent their replies, so it reads like blocking code while hundreds
run on one thread. It may return further tasks.
"""

import errno
import heapq
import itertools
import queue
import random
import re
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from io import BytesIO
from typing import Any, NamedTuple, TypeVar

from awscrt import exceptions, http, s3

from hyperpod.aws.session import Aws
from hyperpod.errors import HyperPodError
from hyperpod.portable.s3 import S3Url, xml_fields
from hyperpod.s3.endpoint import CONNECTIONS, Endpoint

WIDEST, NARROWEST = CONNECTIONS * 3 // 2, 16  # tasks at once; the surplus keeps every connection busy
PATIENCE = 120  # seconds of nothing but failures, once S3 has answered at all
FIRST_TRIES = 4  # before that

# In the names of awscrt's errors
_OF_LOGIN = re.compile("AWS_AUTH_|TOKEN_EXPIRED|SKEWED")
_OF_FILE = re.compile("FILE|PERMISSION|NO_SPACE|CHECKSUM|CONTENT_LENGTH|OBJECT_MODIFIED|ERROR_STREAM_")
_CHECKSUM_SENT = s3.S3ChecksumConfig(s3.S3ChecksumAlgorithm.CRC64NVME, s3.S3ChecksumLocation.TRAILER)


class Parts(NamedTuple):
    """A large object, which awscrt splits: read from `stream()` or the file, or written to the file."""

    on_progress: Callable[[int], None]
    file: str | None = None
    stream: Callable[[], Any] | None = None
    checksum: str | None = None  # the CRC64NVME that a download must have


class Request(NamedTuple):
    operation: str
    method: str
    url: S3Url
    query: str = ""
    headers: Sequence[tuple[str, str]] = ()
    body: bytes = b""
    parts: Parts | None = None
    load: float = 0  # no task starts while the loads under way add up to 1; this is what bounds memory


class Reply(NamedTuple):
    headers: dict[str, str]  # with lower-case names
    body: bytes


class S3Error(HyperPodError):
    def __init__(self, request: Request, status: int, body: bytes) -> None:
        found = xml_fields(body.decode(errors="replace"))
        self.status, self.code = status, found.get("Code", str(status))
        fix = _FIXES.get(self.code, "check your credentials; docs/permissions.md has the policies" * (status == 403))
        said = ": ".join(found[name] for name in ("Code", "Message") if name in found) or f"HTTP {status}"
        super().__init__(f"{request.operation} on {request.url} failed: {said}", fix)


_FIXES = {
    "NoSuchBucket": "check the name; a cluster's own bucket is made by its first `hp up`",
    "ExpiredToken": "run `aws sso login` or refresh your keys, then run the command again",
    "RequestTimeTooSkewed": "set this machine's clock",
}

Result = TypeVar("Result")
Steps = Generator[Request, Reply, Result]
Task = Steps[Any]


class S3:
    def __init__(self, aws: Aws) -> None:
        self.aws = aws
        self.has_answered = False
        self.regions: dict[str, str] = {}  # S3 names a bucket's region in its refusal, which saves asking first
        self._endpoints: dict[str | None, Endpoint] = {}

    def endpoint(self, bucket: str) -> Endpoint:
        region = self.regions.get(bucket) or self.aws.given_region
        if region not in self._endpoints:
            self._endpoints[region] = Endpoint(self.aws, region)
        return self._endpoints[region]

    def run(self, tasks: Iterable[Task], widest: int = WIDEST) -> None:
        """Return when all tasks have. If one raises, or at Ctrl-C, cancel the rest first."""
        run = _Run(self, iter(tasks), widest)
        try:
            run.finish()
        finally:
            run.cancel()

    def result(self, steps: Steps[Result]) -> Result:
        results = []

        def task() -> Task:
            results.append((yield from steps))

        self.run([task()])
        return results[0]


class _Attempt:
    """One sending of a request. The callbacks run on awscrt's threads."""

    __slots__ = ("chunks", "ended", "error", "handle", "headers", "region", "request", "started", "task", "tries")

    def __init__(self, task: Task, request: Request, tries: int, ended: "queue.SimpleQueue[_Attempt]") -> None:
        self.task, self.request, self.tries, self.ended = task, request, tries, ended
        self.headers: list[tuple[str, str]] = []
        self.chunks: list[bytes] = []
        self.error: Any = None

    def send(self, endpoint: Endpoint) -> None:
        request, parts = self.request, self.request.parts
        self.region, self.started = endpoint.region, time.monotonic()
        host, path = endpoint.address(*request.url)
        body = parts.stream() if parts and parts.stream else BytesIO(request.body) if request.body else None
        headers = http.HttpHeaders([("Host", host), *request.headers])
        options: dict[str, Any] = {
            "request": http.HttpRequest(request.method, path + request.query, headers, body),
            "on_headers": lambda headers, **_: self.headers.extend(headers),
            "on_done": self._on_done,
        }
        if not parts:
            options |= {"type": s3.S3RequestType.DEFAULT, "operation_name": request.operation}
            options["on_body"] = lambda chunk, **_: self.chunks.append(chunk)
        elif request.method == "PUT":
            options |= {"type": s3.S3RequestType.PUT_OBJECT, "send_filepath": parts.file}
            options |= {"checksum_config": _CHECKSUM_SENT, "on_progress": parts.on_progress}
        else:
            options |= {"type": s3.S3RequestType.GET_OBJECT, "recv_filepath": parts.file}
            options |= {"checksum_config": _checksum_received(parts.checksum), "on_progress": parts.on_progress}
        self.handle = (endpoint.in_parts if parts else endpoint.single).make_request(**options)

    def _on_done(self, error: Any, **_: Any) -> None:
        self.error = error
        self.ended.put(self)


def _checksum_received(expected: str | None) -> Any:
    """Left to find the checksum by itself, awscrt lets an object that was uploaded in parts pass unchecked."""
    if not expected:
        return s3.S3ChecksumConfig(validate_response=True)
    return s3.S3ChecksumConfig(expected_checksum=expected, expected_checksum_algorithm=s3.S3ChecksumAlgorithm.CRC64NVME)


class _Run:
    def __init__(self, service: S3, tasks: Iterator[Task], widest: int) -> None:
        self._service, self._tasks, self._widest = service, tasks, widest
        self._further: deque[Task] = deque()
        self._ended: queue.SimpleQueue[_Attempt] = queue.SimpleQueue()
        self._sent: set[_Attempt] = set()
        self._resting: list[tuple[float, int, _Attempt]] = []
        self._order = itertools.count()
        self._window, self._load = float(widest), 0.0
        self._narrowed = self._succeeded = time.monotonic()

    def finish(self) -> None:
        while True:
            self._start_what_fits()
            if not self._sent and not self._resting:
                return
            rest = max(self._resting[0][0] - time.monotonic(), 0.002) if self._resting else None
            with suppress(queue.Empty):
                self._conclude(self._ended.get(timeout=rest))

    def cancel(self) -> None:
        """Wait a little, since awscrt aborts a multipart upload before it reports the cancellation."""
        stopped = [attempt.task for attempt in (*self._sent, *(entry[2] for entry in self._resting))]
        for attempt in self._sent:
            attempt.handle.cancel()
        with suppress(queue.Empty):
            while self._sent:
                self._sent.discard(self._ended.get(timeout=10))
        for task in stopped:
            task.close()

    def _start_what_fits(self) -> None:
        while self._resting and len(self._sent) < self._window and self._resting[0][0] <= time.monotonic():
            self._send(heapq.heappop(self._resting)[2])
        while (busy := len(self._sent) + len(self._resting)) < self._window and (self._load < 1 or not busy):
            task = self._further.popleft() if self._further else next(self._tasks, None)
            if task is None:
                return
            self._advance(task, task.send, None)

    def _advance(self, task: Task, step: Callable[[Any], Request], value: Any) -> None:
        try:
            request = step(value)
        except StopIteration as end:
            self._further.extend(end.value or ())
        else:
            self._load += request.load
            self._send(_Attempt(task, request, 1, self._ended))

    def _send(self, attempt: _Attempt) -> None:
        attempt.send(self._service.endpoint(attempt.request.url.bucket))
        self._sent.add(attempt)

    def _conclude(self, attempt: _Attempt) -> None:
        self._sent.remove(attempt)
        attempt.handle = None
        task, request, error = attempt.task, attempt.request, attempt.error
        if error is not None and (pause := self._pause_before_retry(attempt)) is not None:
            again = _Attempt(task, request, attempt.tries + 1, self._ended)
            heapq.heappush(self._resting, (time.monotonic() + pause, next(self._order), again))
            return
        self._load -= request.load
        if error is not None:
            self._advance(task, task.throw, _explain(request, error, self._service.endpoint(request.url.bucket)))
            return
        self._service.has_answered, self._succeeded = True, time.monotonic()
        self._window = min(self._window + 0.2, self._widest)
        headers = {name.lower(): value for name, value in attempt.headers}
        self._advance(task, task.send, Reply(headers, b"".join(attempt.chunks)))

    def _pause_before_retry(self, attempt: _Attempt) -> float | None:
        error, now = attempt.error, time.monotonic()
        if isinstance(error, s3.S3ResponseError):
            self._service.has_answered = True
            region = {name.lower(): value for name, value in error.headers}.get("x-amz-bucket-region", attempt.region)
            if region != attempt.region and attempt.tries < FIRST_TRIES:
                self._service.regions[attempt.request.url.bucket] = region
                return 0
        if attempt.request.parts or not _passes(error):
            return None
        if attempt.started > self._narrowed:  # once for each round of requests, as TCP does
            self._window, self._narrowed = max(self._window * 0.7, min(NARROWEST, self._widest)), now
        if attempt.tries >= FIRST_TRIES and (not self._service.has_answered or now - self._succeeded > PATIENCE):
            return None
        # While others get through, the narrower window is the pacing; long pauses are for when nothing does.
        return random.uniform(0.5, 1) * min(0.02 * 2 ** min(attempt.tries, 9), max(now - self._succeeded, 0.1))


def _passes(error: BaseException) -> bool:
    """Whether trying again may help."""
    if isinstance(error, s3.S3ResponseError):
        passing = re.search(rb"<Code>(RequestTimeout|InternalError|SlowDown|BadDigest)<", error.body or b"")
        return error.status_code in (429, 500, 502, 503, 504) or bool(passing)
    return isinstance(error, exceptions.AwsCrtError) and not any(of.search(error.name) for of in (_OF_LOGIN, _OF_FILE))


def _explain(request: Request, error: BaseException, endpoint: Endpoint) -> BaseException:
    if isinstance(error, s3.S3ResponseError) and error.status_code >= 300:
        return S3Error(request, error.status_code, error.body or b"")
    if not isinstance(error, exceptions.AwsCrtError):
        return error
    if _OF_FILE.search(error.name):
        return OSError(errno.ENOSPC if "NO_SPACE" in error.name else None, error.message)
    message = f"{request.operation} on {request.url} failed: {error.message} ({error.name})"
    if _OF_LOGIN.search(error.name):
        return HyperPodError(message, _FIXES["RequestTimeTooSkewed" if "SKEWED" in error.name else "ExpiredToken"])
    if "_S3_" in error.name:
        return HyperPodError(message, "run the command again later; it carries on where it stopped")
    trust = "; for a private certificate authority, set AWS_CA_BUNDLE" if "TLS" in error.name else ""
    return HyperPodError(message, f"check that {endpoint.url.geturl()} can be reached, and run it again{trust}")
