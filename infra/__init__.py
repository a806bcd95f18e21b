"""Pulumi components. `HyperPodCluster` is the one to use in a program of your own."""

from .hyperpod_cluster import HyperPodCluster

__all__ = ["HyperPodCluster"]
