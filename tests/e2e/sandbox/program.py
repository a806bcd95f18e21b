"""A Pulumi program that uses each feature of the plugin. FEATURES, a JSON object, varies it."""

import json
import os

import pulumi
import pulumi_aws as aws

features = json.loads(os.environ["FEATURES"])
provider = aws.Provider("own", region="eu-west-1", default_tags={"tags": {"team": "speech"}})
own = pulumi.ResourceOptions(provider=provider)

vpc = aws.ec2.Vpc("net", cidr_block=features.get("cidr", "10.9.0.0/16"), tags=features.get("tags"), opts=own)
zones = aws.get_availability_zones(opts=pulumi.InvokeOptions(provider=provider))
subnet = aws.ec2.Subnet("a", vpc_id=vpc.id, cidr_block="10.9.1.0/24", availability_zone=zones.names[0], opts=own)
group = aws.ec2.SecurityGroup(
    "group",
    vpc_id=vpc.id,
    egress=[{"protocol": "-1", "from_port": 0, "to_port": 0, "cidr_blocks": ["0.0.0.0/0"]}],
    opts=own,
)
bucket = aws.s3.Bucket("Files", force_destroy=True, opts=own)
aws.s3.BucketVersioning("versions", bucket=bucket.id, versioning_configuration={"status": "Enabled"}, opts=own)
aws.s3.BucketObjectv2("note", bucket=bucket.id, source=pulumi.StringAsset(features.get("note", "one")), opts=own)

pulumi.export("vpc", vpc.id)
pulumi.export("zone", subnet.availability_zone)
pulumi.export("bucket", bucket.bucket)
