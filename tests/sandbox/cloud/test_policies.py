import pytest

from hyperpod.sandbox.cloud.policies import allows

READ = {"Effect": "Allow", "Action": "s3:Get*", "Resource": "arn:aws:s3:::b/saved/*"}
KEY = "arn:aws:s3:::b/saved/a"


def when(operator, key, value):
    return [READ | {"Condition": {operator: {key: value}}}]


@pytest.mark.parametrize(
    ("statements", "resource", "context", "expected"),
    [
        ([READ], KEY, {}, True),
        ([], KEY, {}, False),
        ([READ], "arn:aws:s3:::b/fsx/a", {}, False),
        ([READ | {"Resource": "arn:aws:s3:::b"}], KEY, {}, False),
        ([READ, {"Effect": "Deny", "NotAction": "s3:Put*", "Resource": "*"}], KEY, {}, False),
        (when("StringEquals", "aws:ResourceTag/o", "me"), KEY, {"aws:resourcetag/o": "me"}, True),
        (when("StringEquals", "aws:ResourceTag/o", "me"), KEY, {"aws:ResourceTag/o": "you"}, False),
        (when("StringEquals", "aws:ResourceTag/o", "me"), KEY, {}, False),
        (when("StringEqualsIfExists", "aws:ResourceTag/o", "me"), KEY, {}, True),
        (when("StringNotEquals", "k", ["a", "b"]), KEY, {"k": "b"}, False),
        (when("ForAllValues:StringLike", "aws:TagKeys", "p*"), KEY, {"aws:TagKeys": ["pause"]}, True),
        (when("ForAllValues:StringLike", "aws:TagKeys", "p*"), KEY, {"aws:TagKeys": ["pause", "owner"]}, False),
        (when("Null", "k", True), KEY, {"k": "x"}, False),
    ],
)
def test_a_read_is_allowed_as_iam_would(statements, resource, context, expected):
    assert allows([{"Statement": statements}], "s3:GetObject", resource, context) == expected
