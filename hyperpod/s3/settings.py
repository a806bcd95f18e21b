"""Where S3 is, whom to trust and which keys to use.

botocore is the authority, but starting it takes as long as comparing 10,000 files. So the plainest set-up, fixed keys
and nothing unusual, is read here. Any variable or setting that is not on the short lists below goes to botocore.
"""

import configparser
import os
import re
from collections.abc import Callable
from typing import NamedTuple

from hyperpod.aws.session import Aws

_KEYS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
_PLAIN_SETTINGS = {*_KEYS, "region", "output", "cli_pager"}
_PLAIN_VARIABLES = {
    *map(str.upper, _KEYS),
    *("AWS_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL", "AWS_CA_BUNDLE", "AWS_PAGER"),
    *("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_EC2_METADATA_DISABLED"),
}
_ORDINARY_REGION = re.compile(r"(us|eu|ap|ca|sa|me|af|il|mx)-[a-z]+-[0-9]")
_FIRST_REGION = "us-east-1"  # a guess: S3 names the right one in its refusal

Keys = tuple[str, str, str | None]


class Settings(NamedTuple):
    region: str
    endpoint: str
    ca_bundle: str | None
    addressing: str  # auto, virtual or path
    keys: Keys | Callable[[], Keys]  # a function if they expire


def read_settings(aws: Aws, region: str | None) -> Settings:
    return plain_settings(aws.profile, region) or botocore_settings(aws, region)


def plain_settings(profile: str | None, region: str | None) -> Settings | None:
    variables = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
    stored = _read_profile(profile or variables.get("AWS_PROFILE"))
    if stored is None or not _PLAIN_SETTINGS.issuperset(stored) or not _PLAIN_VARIABLES.issuperset(variables):
        return None
    from_variables = "AWS_ACCESS_KEY_ID" in variables and not profile
    key, secret, token = (variables.get(name.upper()) if from_variables else stored.get(name) for name in _KEYS)
    region = region or variables.get("AWS_DEFAULT_REGION") or stored.get("region") or _FIRST_REGION
    if not key or not secret or not all(variables.values()) or not _ORDINARY_REGION.fullmatch(region):
        return None
    endpoint = variables.get("AWS_ENDPOINT_URL") or f"https://s3.{region}.amazonaws.com"
    return Settings(region, endpoint, variables.get("AWS_CA_BUNDLE"), "auto", (key, secret, token or None))


def _read_profile(name: str | None) -> dict[str, str] | None:
    """None if it is missing, cannot be read, or has keys in both files."""
    config, credentials = configparser.RawConfigParser(), configparser.RawConfigParser()
    try:
        config.read(os.path.expanduser(os.environ.get("AWS_CONFIG_FILE", "~/.aws/config")))
        credentials.read(os.path.expanduser(os.environ.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")))
    except (configparser.Error, UnicodeError):
        return None
    wanted = name or "default"
    found = [dict(config[title]) for title in config.sections() if _profile_of(title) == wanted]
    found += [dict(credentials[title]) for title in credentials.sections() if title == wanted]
    if (name and not found) or sum(not set(_KEYS).isdisjoint(section) for section in found) > 1:
        return None
    return {key: value for section in found for key, value in section.items()}


def _profile_of(title: str) -> str | None:
    return title[7:].strip().strip("\"'") if title.startswith("profile ") else title if title == "default" else None


def botocore_settings(aws: Aws, region: str | None) -> Settings:
    from botocore.credentials import RefreshableCredentials
    from botocore.exceptions import NoCredentialsError

    credentials = aws.session.get_credentials()
    if credentials is None:
        raise NoCredentialsError

    def current() -> Keys:
        frozen = credentials.get_frozen_credentials()
        return frozen.access_key, frozen.secret_key, frozen.token

    keys = current()  # here, and not on one of awscrt's threads, an expired login raises botocore's own clear error
    region = region or aws.region or _FIRST_REGION
    meta = aws.client("s3", region).meta
    return Settings(
        region,
        meta.endpoint_url,
        aws.session._session.get_config_variable("ca_bundle"),
        (meta.config.s3 or {}).get("addressing_style", "auto"),
        current if isinstance(credentials, RefreshableCredentials) else keys,
    )
