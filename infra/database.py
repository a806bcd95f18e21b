"""MariaDB on RDS, for job history that survives the controller."""

import pulumi
import pulumi_aws as aws

from hyperpod.cost.estimate import DATABASE_CLASS, DATABASE_GB

from .context import Context, Id, Part


class Database(Part):
    def __init__(self, context: Context, subnets: list[Id], security_group: Id, guard: pulumi.Resource) -> None:
        super().__init__("Database", context)
        group = aws.rds.SubnetGroup(**self.own("accounting"), name_prefix=context.prefix("db"), subnet_ids=subnets)
        instance = aws.rds.Instance(
            **self.own("accounting", guard, custom_timeouts=pulumi.CustomTimeouts("1h", "2h", "1h")),
            identifier_prefix=context.prefix("db"),
            engine="mariadb",
            engine_version="10.11",  # from 11.8 the server demands TLS
            instance_class=DATABASE_CLASS,
            allocated_storage=DATABASE_GB,
            max_allocated_storage=200,
            storage_type="gp3",
            storage_encrypted=True,
            availability_zone=context.zone,
            db_subnet_group_name=group.name,
            vpc_security_group_ids=[security_group],
            username="admin",
            manage_master_user_password=True,  # so that it reaches neither the state nor us
            backup_retention_period=7,
            skip_final_snapshot=True,
        )
        self.endpoint = instance.endpoint
        self.secret = instance.master_user_secrets.apply(lambda secrets: str(secrets[0].secret_arn))
        self.register_outputs({})
