from hyperpod import names
from hyperpod.lifecycle_scripts.resize import pause_record, recorded_cause, recorded_counts, resize_request
from hyperpod.names import PAUSED_TAG

KEPT = {
    "InstanceGroupName": "gpus",
    "InstanceType": "ml.p5.48xlarge",
    "LifeCycleConfig": {"SourceS3Uri": "s3://b/src", "OnCreate": "on_create.sh"},
    "ExecutionRole": "arn:aws:iam::111122223333:role/r",
    "ThreadsPerCore": 1,
    "InstanceStorageConfigs": [{"EbsVolumeConfig": {"VolumeSizeInGB": 500}}],
    "TrainingPlanArn": "arn:aws:sagemaker:us-west-2:111122223333:training-plan/p",
    "OverrideVpcConfig": {"Subnets": ["subnet-1"], "SecurityGroupIds": ["sg-1"]},
    "CapacityRequirements": {"Spot": {}},
}
STATE = {"CurrentCount": 3, "TargetCount": 4, "Report": "InService", "OnStartDeepHealthChecks": []}


def test_a_resize_restates_everything_but_the_count_and_keeps_zero():
    details = {
        "MinCount": 2,
        "CurrentImageId": "ami-12345678",
        "AutoPatchConfig": {"PatchingStrategy": "WhenIdle", "CurrentPatchSchedule": {"NextPatchDate": 1}},
    }
    groups = [KEPT | STATE | details, KEPT | STATE | {"InstanceGroupName": "other"}]
    description = {"ClusterArn": "arn", "NodeRecovery": "None", "Orchestrator": {"Slurm": {}}, "InstanceGroups": groups}
    restated = {
        "MinInstanceCount": 0,
        "ImageId": "ami-12345678",
        "AutoPatchConfig": {"PatchingStrategy": "WhenIdle", "PatchSchedule": {"NextPatchDate": 1}},
    }
    assert resize_request(description, {"gpus": 0}) == {
        "ClusterName": "arn",
        "NodeRecovery": "None",
        "InstanceGroups": [
            KEPT | restated | {"InstanceCount": 0},
            KEPT | {"InstanceGroupName": "other", "InstanceCount": 4},
        ],
    }


def test_the_record_of_a_pause_fits_a_tag_and_stays_readable():
    assert PAUSED_TAG == names.PAUSED_TAG
    assert pause_record("idle", {"gpus": 4, "none": 0}) == "v1 idle gpus=4"
    assert (recorded_cause("v1 idle gpus=4"), recorded_counts("v1 idle gpus=4", ["gpus", "gpu"])) == (
        "idle",
        {"gpus": 4},
    )
    twenty = {f"{'long-name-' * 6}{number}": 1000 + number for number in range(20)}
    record = pause_record("asked", twenty)
    assert len(record) <= 256
    assert recorded_counts(record, twenty) == twenty
    assert recorded_counts("set by hand", twenty) == {}
