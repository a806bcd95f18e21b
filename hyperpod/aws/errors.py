"""Telling botocore's exceptions apart, and turning them into a sentence with the fix."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from hyperpod.errors import Finding, HyperPodError

_EXPIRED = {"ExpiredToken", "ExpiredTokenException", "RequestExpired"}
_INVALID = {"InvalidClientTokenId", "UnrecognizedClientException", "AuthFailure", "InvalidAccessKeyId"}
_LOG_IN = "run `aws sso login` or refresh your keys, or choose another profile with --profile"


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
def ignoring(*kinds: Callable[[BaseException], bool]) -> Iterator[None]:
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
