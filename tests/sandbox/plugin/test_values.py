import json

import pytest
from pulumi.runtime import rpc

from hyperpod.errors import HyperPodError
from hyperpod.sandbox.plugin.resources import TIMEOUTS_KEY, with_timeout
from hyperpod.sandbox.plugin.shapes import Field, terraform_name
from hyperpod.sandbox.plugin.values import UNKNOWN, propose, secret, to_pulumi, to_terraform

RULE = {"port": Field("number", "port"), "id": Field("string", "id", computed=True)}
SHAPE = {
    "policy": Field("string", "policy"),
    "password": Field("string", "password", sensitive=True),
    "rule": Field("set", "rules", RULE, block=True),
    "log_config": Field("list", "logConfig", RULE, block=True, single=True),
}


def test_values_take_terraforms_form_and_come_back():
    config = to_terraform(SHAPE, {"policy": {"a": 1.0}, "password": "p", "logConfig": {"port": 22.0}})
    assert config == {"policy": '{"a": 1}', "password": "p", "rule": [], "log_config": [{"port": 22, "id": None}]}
    expected = {"policy": '{"a": 1}', "password": secret("p"), "rules": [], "logConfig": {"port": 22}}
    assert to_pulumi(SHAPE, config) == expected


def test_a_policy_with_an_unknown_part_is_unknown():
    assert to_terraform(SHAPE, {"policy": {"Resource": [rpc.UNKNOWN]}})["policy"] == UNKNOWN


def test_an_input_that_the_provider_lacks_is_refused_not_dropped():
    with pytest.raises(HyperPodError, match="does not know newFeature"):
        to_terraform(SHAPE, {"newFeature": True})


def test_a_sets_element_keeps_what_was_computed_for_it_wherever_it_stands():
    prior = {"rule": [{"port": 1, "id": "a"}, {"port": 2, "id": "b"}]}
    config = to_terraform(SHAPE, {"rules": [{"port": 2}, {"port": 3}]})
    assert propose(SHAPE, prior, config)["rule"] == [{"port": 2, "id": "b"}, {"port": 3, "id": None}]


def test_a_custom_time_out_replaces_the_providers():
    private = json.dumps({TIMEOUTS_KEY: {"create": 1, "delete": 2}}).encode()
    assert json.loads(with_timeout(private, "create", 60))[TIMEOUTS_KEY] == {"create": 60 * 10**9, "delete": 2}
    assert with_timeout(private, "create", 0) == private
    assert with_timeout(b"", "create", 60) == b""


@pytest.mark.parametrize(
    ("token", "name"),
    [
        ("aws:ec2/vpcEndpoint:VpcEndpoint", "aws_vpc_endpoint"),
        ("aws:rds/instance:Instance", "aws_db_instance"),
        ("aws:ec2/instance:Instance", "aws_instance"),
        ("aws:s3/bucketObjectv2:BucketObjectv2", "aws_s3_object"),
        ("aws:index/getCallerIdentity:getCallerIdentity", "aws_caller_identity"),
    ],
)
def test_tokens_find_their_terraform_type(token, name):
    assert terraform_name(token, {name, "aws_instance"}) == name
