"""Bringing a cluster's Pulumi stack up and down safely."""
