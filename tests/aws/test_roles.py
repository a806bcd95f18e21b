from unittest.mock import Mock

from botocore.exceptions import ClientError

from hyperpod.aws.cluster import group_roles


def test_a_nodes_copy_gives_the_roles_whatever_s3_refuses_with(live):
    aws = Mock()
    aws.client().get_object.side_effect = ClientError({"Error": {"Code": "KMS.DisabledException"}}, "GetObject")
    cluster = live([{"InstanceGroupName": name, "LifeCycleConfig": {"SourceS3Uri": "s3://b/p"}} for name in "ab"])
    assert group_roles(aws, cluster, [{"controller_group": "a"}]) == {"a": "controller", "b": "worker"}
