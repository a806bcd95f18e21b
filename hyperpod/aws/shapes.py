"""The types of AWS's requests and replies, from types-boto3. Only mypy sees them: at run time each is `Any`."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from types_boto3_ec2 import type_defs as ec2
    from types_boto3_fsx import type_defs as fsx
    from types_boto3_logs import type_defs as logs
    from types_boto3_rds import type_defs as rds
    from types_boto3_s3 import type_defs as s3
    from types_boto3_sagemaker import type_defs as sagemaker
    from types_boto3_service_quotas import type_defs as service_quotas
    from types_boto3_sts import type_defs as sts
else:

    class _Untyped:
        def __getattr__(self, name):
            return Any

    ec2 = fsx = logs = rds = s3 = sagemaker = service_quotas = sts = _Untyped()

__all__ = ["ec2", "fsx", "logs", "rds", "s3", "sagemaker", "service_quotas", "sts"]
