"""Reading from Secrets Manager."""

import json

from hyperpod.errors import HyperPodError

from .aws import AwsError, RoleClient
from .log import hide


def read_login(arn: str) -> tuple[str, str]:
    """The user name and password in a secret, which is JSON as RDS writes it, or a bare password."""
    try:
        text = RoleClient(arn.split(":")[3]).call("secretsmanager", "GetSecretValue", {"SecretId": arn})["SecretString"]
    except AwsError as error:
        raise HyperPodError(f"cannot read the secret {arn}: {error}") from None
    except KeyError:
        raise HyperPodError(f"the secret {arn} is binary; store the password as text") from None
    try:
        fields = json.loads(text)
    except ValueError:
        fields = None
    if not isinstance(fields, dict):
        fields = {"password": text.rstrip("\r\n")}
    password = fields.get("password")
    if not isinstance(password, str) or password.splitlines() != [password]:
        raise HyperPodError(f'the secret {arn} must be one line of text, or JSON with such a "password"')
    return str(fields.get("username", "")), hide(password)
