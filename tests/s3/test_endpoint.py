"""The short way to the plainest AWS settings must agree with botocore, or step aside."""

import boto3
import pytest

from hyperpod.aws.session import Aws
from hyperpod.s3.endpoint import Endpoint
from hyperpod.s3.settings import Settings, botocore_settings, plain_settings, read_settings

KEYS = "aws_access_key_id = {0}\naws_secret_access_key = {0}-secret\n".format
VARIABLES = {"AWS_ACCESS_KEY_ID": "variable", "AWS_SECRET_ACCESS_KEY": "secret"}
CREDENTIALS = f"[default]\n{KEYS('default')}[lab]\n{KEYS('lab')}aws_session_token = a%b=\n"
CONFIG = f"[default]\nregion = eu-west-1\n[profile lab]\nregion=ap-south-1\n[profile 'in config']\n{KEYS('config')}"
LOADER = boto3.Session("x", "x")._session.get_component("data_loader")  # reading the models once is enough


@pytest.fixture
def set_up(tmp_path, monkeypatch):
    def apply(variables, config=CONFIG):
        for name in (*VARIABLES, "AWS_ENDPOINT_URL"):
            monkeypatch.delenv(name)
        for name, text in {"AWS_CONFIG_FILE": config, "AWS_SHARED_CREDENTIALS_FILE": CREDENTIALS}.items():
            (tmp_path / name).write_text(text)
            monkeypatch.setenv(name, str(tmp_path / name))
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return apply


@pytest.mark.parametrize(
    ("variables", "profile", "region"),
    [
        ({}, None, None),
        ({"AWS_PROFILE": "lab", "AWS_CA_BUNDLE": "/ca.pem"}, None, None),
        ({"AWS_DEFAULT_REGION": "us-west-2"}, "in config", None),
        (VARIABLES | {"AWS_PROFILE": "lab", "AWS_ENDPOINT_URL": "http://127.0.0.1:9"}, None, None),
        (VARIABLES, "lab", "sa-east-1"),
    ],
)
def test_plain_settings_are_what_botocore_finds(set_up, variables, profile, region):
    set_up(variables)
    aws = Aws(region, profile)
    aws.session._session.register_component("data_loader", LOADER)
    assert plain_settings(profile, region) == botocore_settings(aws, region)


@pytest.mark.parametrize(
    ("variables", "config"),
    [
        ({}, "[default]\nsso_session = lab"),
        ({}, "[default]\nrole_arn = arn:aws:iam::123456789012:role/lab\nsource_profile = lab"),
        ({}, "[default]\ns3 =\n  addressing_style = path"),
        ({}, "[default]\nregion = cn-north-1"),
        ({}, "[default]\nregion = us-gov-west-1"),
        ({}, f"[default]\n{KEYS('twice')}"),
        ({}, "not a config file"),
        ({"AWS_PROFILE": "missing"}, ""),
        ({"AWS_USE_FIPS_ENDPOINT": "true"}, ""),
        ({"AWS_ENDPOINT_URL_S3": "http://127.0.0.1:9"}, ""),
        ({"AWS_ACCESS_KEY_ID": "half"}, ""),
    ],
)
def test_anything_unusual_is_left_to_botocore(set_up, variables, config):
    set_up(variables, config)
    assert plain_settings(None, None) is None


def test_keys_that_expire_are_asked_for_again(set_up):
    set_up(VARIABLES | {"AWS_CREDENTIAL_EXPIRATION": "2999-01-01T00:00:00Z"})
    assert read_settings(Aws(), None).keys() == ("variable", "secret", None)


@pytest.mark.parametrize(
    ("endpoint", "bucket", "address"),
    [
        ("https://s3.us-west-2.amazonaws.com", "b-1", ("b-1.s3.us-west-2.amazonaws.com", "/a%20b/%2B%25")),
        ("https://s3.us-west-2.amazonaws.com", "b.1", ("s3.us-west-2.amazonaws.com", "/b.1/a%20b/%2B%25")),
        ("http://127.0.0.1:9/", "b-1", ("127.0.0.1:9", "/b-1/a%20b/%2B%25")),
    ],
)
def test_a_bucket_is_addressed_by_host_where_the_certificate_allows(endpoint, bucket, address):
    assert (
        Endpoint(Settings("us-west-2", endpoint, None, "auto", ("k", "s", None))).address(bucket, "a b/+%") == address
    )
