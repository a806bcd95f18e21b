"""Programs that stand in for parts of the AMI. They run on the nodes: standard library only, Python 3.10."""
