"""Runs on the nodes: standard library only, Python 3.10."""
