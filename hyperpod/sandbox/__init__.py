"""A local AWS with real Slurm nodes, for rehearsals and tests."""
