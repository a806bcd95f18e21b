import pytest

from hyperpod.aws.session import Aws
from hyperpod.s3.endpoint import Endpoint

KEYS = "aws_access_key_id = {0}\naws_secret_access_key = {0}-secret\n".format
VARIABLES = {"AWS_ACCESS_KEY_ID": "variable", "AWS_SECRET_ACCESS_KEY": "secret"}
CREDENTIALS = f"[default]\n{KEYS('default')}[lab]\n{KEYS('lab')}aws_session_token = a%b=\n"
CONFIG = f"[default]\nregion = eu-west-1\n[profile lab]\nregion=ap-south-1\n[profile 'in config']\n{KEYS('config')}"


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
    ("endpoint", "bucket", "address"),
    [
        ("https://s3.us-west-2.amazonaws.com", "b-1", ("b-1.s3.us-west-2.amazonaws.com", "/a%20b/%2B%25")),
        ("https://s3.us-west-2.amazonaws.com", "b.1", ("s3.us-west-2.amazonaws.com", "/b.1/a%20b/%2B%25")),
        ("http://127.0.0.1:9/", "b-1", ("127.0.0.1:9", "/b-1/a%20b/%2B%25")),
    ],
)
def test_a_bucket_is_addressed_by_host_where_the_certificate_allows(monkeypatch, endpoint, bucket, address):
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    assert Endpoint(Aws(), "us-west-2").address(bucket, "a b/+%") == address


@pytest.mark.parametrize(
    ("variables", "profile", "key", "region"),
    [
        ({}, None, "default", "eu-west-1"),
        ({"AWS_PROFILE": "lab"}, None, "lab", "ap-south-1"),
        ({"AWS_REGION": "us-west-2"}, "in config", "config", "us-west-2"),
        (VARIABLES | {"AWS_CREDENTIAL_EXPIRATION": "2999-01-01T00:00:00Z"}, None, "variable", "eu-west-1"),
    ],
)
def test_awscrt_signs_with_the_keys_that_botocore_finds(set_up, variables, profile, key, region):
    set_up(variables)
    endpoint = Endpoint(Aws(profile=profile), None)
    assert (endpoint._keys().get_credentials().result().access_key_id, endpoint.region) == (key, region)
