"""Slurm jobs, submitted from outside the cluster."""
