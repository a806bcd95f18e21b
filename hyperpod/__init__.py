"""Slurm on Amazon SageMaker HyperPod: the library under the `hp` command and the Pulumi program."""
