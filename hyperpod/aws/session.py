"""The one gateway to AWS, and what its errors mean. Importing it does not import boto3, which is slow to load."""

from __future__ import annotations

import os
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from hyperpod.aws import shapes
from hyperpod.errors import Finding, FindingsError, HyperPodError, from_os

if TYPE_CHECKING:
    import boto3

    from hyperpod.aws.cluster import LiveCluster

Request = ParamSpec("Request")
Reply = TypeVar("Reply", bound=Mapping[str, Any])
_EXPIRED = {"ExpiredToken", "ExpiredTokenException", "RequestExpired"}
_INVALID = {"InvalidClientTokenId", "UnrecognizedClientException", "AuthFailure", "InvalidAccessKeyId"}
_LOG_IN = "run `aws sso login` or refresh your keys, or choose another profile with --profile"


class Aws:
    def __init__(self, region: str | None = None, profile: str | None = None) -> None:
        self.given_region, self.profile = region or os.environ.get("AWS_REGION"), profile  # boto3 ignores that variable
        self._clients: dict[tuple[str, str], Any] = {}
        self._lock = threading.Lock()  # clients are thread-safe; making them is not
        self.clusters: dict[str, tuple[float, LiveCluster | None]] = {}  # when each was last described
        self.locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        if TYPE_CHECKING:
            self.client = boto3.Session().client  # which gives each service's client its own type
        else:
            self.client = self._client

    @cached_property
    def session(self) -> boto3.Session:
        import boto3

        return boto3.Session(region_name=self.given_region, profile_name=self.profile)

    @property
    def region(self) -> str:
        """Unlike `given_region`, this imports boto3 when the region is left to the profile."""
        return self.given_region or self.session.region_name or ""

    @cached_property
    def identity(self) -> shapes.sts.GetCallerIdentityResponseTypeDef:
        return self.client("sts").get_caller_identity()

    @property
    def account(self) -> str:
        return self.identity["Account"]

    @property
    def partition(self) -> str:
        return self.identity["Arn"].split(":")[1]

    def _client(self, service: Any, region: str | None = None) -> Any:
        from botocore.config import Config

        with self._lock:
            key = (service, region or self.region)
            if key not in self._clients:
                config = Config(
                    retries={"mode": "standard", "max_attempts": 8},
                    connect_timeout=10,
                    max_pool_connections=32,
                    signature_version="s3v4" if service == "s3" else None,
                )
                self._clients[key] = self.session.client(service, region_name=key[1] or None, config=config)
            return self._clients[key]


def pages(call: Callable[Request, Reply], *args: Request.args, **request: Request.kwargs) -> Iterator[Reply]:
    """Every page of a listing that goes on by `NextToken`; botocore lacks paginators for several of those."""
    yield (page := call(*args, **request))
    while token := page.get("NextToken"):
        request["NextToken"] = token
        yield (page := call(*args, **request))


def if_exists(call: Callable[Request, Reply], *args: Request.args, **request: Request.kwargs) -> Reply | None:
    """The reply, or None if what the request names does not exist."""
    with ignoring(is_missing):
        return call(*args, **request)
    return None


def tag_values(tags: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in tags}


def tag_list(tags: Mapping[str, str]) -> list[shapes.sagemaker.TagTypeDef]:
    return [{"Key": key, "Value": value} for key, value in sorted(tags.items())]


def explain(error: BaseException) -> HyperPodError | None:
    """The error as ours if it is ours or AWS's; None if it is a bug."""
    if isinstance(error, HyperPodError):
        return error
    from botocore import exceptions as boto

    if isinstance(error, boto.SSOError | boto.TokenRetrievalError) or error_code(error) in _EXPIRED:
        return HyperPodError("your AWS login has expired", _LOG_IN)
    if isinstance(error, boto.NoCredentialsError) or error_code(error) in _INVALID:
        return HyperPodError("no valid AWS credentials were found", _LOG_IN)
    if isinstance(error, boto.NoRegionError):
        return HyperPodError("no AWS region is set", "pass --region")
    if isinstance(error, boto.ProfileNotFound):
        return HyperPodError(str(error), "choose a profile from ~/.aws/config with --profile or AWS_PROFILE")
    if is_denied(error):
        return HyperPodError(str(error), "ask for that permission; docs/permissions.md has the policies")
    if isinstance(error, boto.ClientError | boto.BotoCoreError):
        return HyperPodError(str(error))
    return None


def explain_or_raise(error: BaseException) -> HyperPodError:
    """For a caller that deals with expected failures, and must not hide a bug."""
    if (known := explain(error)) is None:
        raise error
    return known


def is_offline(error: Exception) -> bool:
    from botocore import exceptions as boto

    return isinstance(error, boto.ConnectionError | boto.HTTPClientError)


def error_code(error: BaseException) -> str:
    """AWS's code for a failed call, such as `ResourceNotFound`; empty for any other exception."""
    response = getattr(error, "response", None)
    return str(response.get("Error", {}).get("Code", "")) if isinstance(response, dict) else ""


def is_denied(error: BaseException) -> bool:
    return error_code(error) in {"AccessDenied", "AccessDeniedException", "UnauthorizedOperation", "403"}


def is_missing(error: BaseException) -> bool:
    """Whether AWS says that what a call names does not exist. Each service has its own codes for that."""
    return any(word in error_code(error) for word in ("NotFound", "NoSuch", ".Malformed", "404"))


@contextmanager
def ignoring(*kinds: Callable[[BaseException], object]) -> Iterator[None]:
    """As `suppress`, for errors that only their code tells apart."""
    try:
        yield
    except Exception as error:
        if not any(is_kind(error) for is_kind in kinds):
            raise


def as_finding(error: BaseException, where: str = "") -> Finding:
    known = explain_or_raise(error)
    return Finding.error(known.message, known.fix, where)


def guarded(where: str, check: Callable[[], Iterable[Finding]]) -> Iterator[Finding]:
    """A check that cannot be made is a finding too, and does not stop the others."""
    try:
        yield from check()
    except Exception as error:
        yield as_finding(error, where)


@contextmanager
def reported() -> Iterator[None]:
    """Round a whole program: the one place where an error becomes a message and an exit status."""
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        known = from_os(error) if isinstance(error, OSError) and not explain(error) else explain_or_raise(error)
        print(known if isinstance(known, FindingsError) else f"error: {known}", file=sys.stderr)
        sys.exit(known.exit_status)
