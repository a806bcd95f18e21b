"""The one gateway to AWS. Importing this module does not import boto3, which takes a fifth of a second."""

from __future__ import annotations

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from hyperpod.aws import shapes
from hyperpod.aws.errors import ignoring, is_missing

if TYPE_CHECKING:
    import boto3

    from hyperpod.aws.cluster import LiveCluster

Request = ParamSpec("Request")
Reply = TypeVar("Reply", bound=Mapping[str, Any])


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
