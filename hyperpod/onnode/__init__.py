"""All that `hp` sends to a node: the standard library only, and Python 3.8, which older HyperPod images have."""
