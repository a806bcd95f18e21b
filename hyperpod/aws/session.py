"""The one gateway to AWS. Importing this module does not import boto3, which takes a fifth of a second."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any


class Aws:
    def __init__(self, region: str | None = None, profile: str | None = None) -> None:
        self._region, self.profile = region, profile
        self._clients: dict[tuple[str, str], Any] = {}
        self._lock = threading.Lock()  # clients are thread-safe; making them is not

    @cached_property
    def session(self) -> Any:
        import boto3

        return boto3.Session(region_name=self._region, profile_name=self.profile)

    @property
    def region(self) -> str:
        return self._region or self.session.region_name or ""

    @cached_property
    def identity(self) -> dict[str, str]:
        return dict(self.client("sts").get_caller_identity())

    @property
    def account(self) -> str:
        return self.identity["Account"]

    @property
    def partition(self) -> str:
        return self.identity["Arn"].split(":")[1]

    def client(self, service: str, region: str | None = None) -> Any:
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

    def items(self, service: str, operation: str, key: str, **request: Any) -> Iterator[Any]:
        """Every item of a listing that pages by `NextToken`; botocore lacks paginators for several of those."""
        call = getattr(self.client(service), operation)
        while True:
            page = call(**request)
            yield from page.get(key, ())
            if not page.get("NextToken"):
                return
            request["NextToken"] = page["NextToken"]


def error_code(error: BaseException) -> str:
    """AWS's code for a failed call, such as `ResourceNotFound`; empty for any other exception."""
    response = getattr(error, "response", None)
    return str(response.get("Error", {}).get("Code", "")) if isinstance(response, dict) else ""


def is_denied(error: BaseException) -> bool:
    return error_code(error) in {"AccessDenied", "AccessDeniedException", "UnauthorizedOperation", "403"}


def tag_values(tags: Iterable[Mapping[str, str]]) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in tags}


def tag_list(tags: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"Key": key, "Value": value} for key, value in sorted(tags.items())]


def is_missing(error: BaseException) -> bool:
    """Whether AWS says that what a call names does not exist. Each service has its own codes for that."""
    return any(word in error_code(error) for word in ("NotFound", "NoSuch", "404"))
