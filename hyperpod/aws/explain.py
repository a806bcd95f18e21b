"""Turn botocore's exceptions into a sentence with the fix."""

from hyperpod.aws.session import error_code, is_denied
from hyperpod.errors import HyperPodError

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
