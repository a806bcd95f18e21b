"""Real Slurm nodes in containers, and a stand-in for the HyperPod agent that sets them up."""
