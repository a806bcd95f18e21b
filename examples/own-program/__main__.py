"""A cluster beside resources of your own. Run `pulumi up` with a Python that has hyperpod-kit installed."""

import pulumi
import pulumi_aws as aws

from hyperpod.config.load import parse_cluster
from hyperpod.infra import HyperPodCluster

# The same keys as cluster.yaml; `load_cluster(path)` reads a file instead.
settings = parse_cluster(
    {
        "name": "speech",
        "region": "us-west-2",
        "groups": [
            {"name": "controller", "role": "controller", "type": "ml.c5.xlarge"},
            {"name": "gpu", "role": "worker", "type": "ml.g5.8xlarge", "count": pulumi.Config().get_int("workers", 2)},
        ],
    }
)
cluster = HyperPodCluster("speech", settings)

here = pulumi.ResourceOptions(provider=aws.Provider("here", region=settings.region))
aws.ec2.SecurityGroup("annotation-tool", vpc_id=cluster.deployed.vpc_id, opts=here)

pulumi.export("cluster", cluster.arn)
pulumi.export("data", cluster.deployed.data_bucket)
