"""The Pulumi program that `__main__.py` runs."""

from dataclasses import asdict
from pathlib import Path

import pulumi

from hyperpod.aws.session import explain_or_raise
from hyperpod.config import render
from hyperpod.config.load import check_file
from hyperpod.errors import FindingsError

from .hyperpod_cluster import HyperPodCluster


def deploy(cluster_file: str) -> None:
    try:
        cluster, findings = check_file(Path(cluster_file))
        if cluster is None:
            raise FindingsError(findings)
        for finding in findings:
            pulumi.log.warn(str(finding))
        component = HyperPodCluster("hyperpod", cluster)
    except Exception as error:
        known = explain_or_raise(error)
        raise pulumi.RunError(str(known)) from None
    for key in render.env_vars(cluster, render.placeholders(cluster)):
        pulumi.export(key, component.env_vars[key])
    pulumi.export("CLUSTER_ARN", component.arn)
    pulumi.export("deployed", component.deployed.apply(asdict))
