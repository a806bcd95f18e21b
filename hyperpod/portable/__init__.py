"""What both this machine and a node need: the standard library only, and Python 3.8."""
