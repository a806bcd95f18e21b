from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from hyperpod.aws.fsx import LiveLink
from hyperpod.cli.options import app
from hyperpod.errors import HyperPodError
from hyperpod.jobs import submission


@pytest.mark.parametrize("linked", ["/fsx", "/fsx/ubuntu"])
def test_a_secret_is_never_stored_under_a_link(monkeypatch, linked):
    monkeypatch.setattr(submission, "live_links", lambda target: [LiveLink(linked, "s3://bucket/", export=True)])
    with pytest.raises(HyperPodError, match=f"{linked} is linked to S3"):
        submission.store_secret(SimpleNamespace(target=None), "/fsx/ubuntu/.hyperpod/secrets", "TOKEN", "value", print)


@pytest.mark.parametrize("arguments", [["TOKEN", "s3cr3t"], ["TOKEN=s3cr3t"]])
def test_a_value_typed_as_an_argument_is_refused_and_not_repeated(arguments):
    result = CliRunner().invoke(app, ["secret", "set", *arguments])
    assert result.exit_code
    assert "s3cr3t" not in f"{result.output}{result.exception}"
