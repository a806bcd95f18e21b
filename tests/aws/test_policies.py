from hyperpod.aws import policies

SCOPE = policies.Scope("aws", "us-west-2", "123456789012")


def resources(statements, action):
    return [resource for s in statements if action in s["Action"] for resource in s["Resource"]]


def test_a_worker_reads_only_its_own_scripts_and_writes_to_no_bucket_or_registry():
    statements = policies.every_node(SCOPE, "t", "scripts")
    actions = {action for statement in statements for action in statement["Action"]}
    assert resources(statements, "s3:GetObject") == ["arn:aws:s3:::scripts/*"]
    assert {action for action in actions if action.startswith("s3:")} == {"s3:GetObject", "s3:ListBucket"}
    assert not [action for action in actions if "*" in action or action.startswith(("sagemaker", "iam", "ecr:Put"))]


def test_the_save_cannot_touch_linked_data_or_delete_anything():
    statements = policies.save_files(SCOPE, "data")
    assert resources(statements, "s3:PutObject") == ["arn:aws:s3:::data/saved/*", "arn:aws:s3:::data/records/*"]
    assert "Delete" not in str(statements)


def test_the_pause_reaches_only_the_cluster_of_this_deployment():
    for statement in policies.pause_cluster(SCOPE, "abc", ["role"]):
        if statement["Action"] != ["iam:PassRole"]:
            assert statement["Condition"]["StringEquals"] == {"aws:ResourceTag/hyperpod-kit:owner": "abc"}
