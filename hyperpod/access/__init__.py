"""SSH to the nodes, over SSM."""
