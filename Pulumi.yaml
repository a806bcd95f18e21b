name: hyperpod
description: A Slurm cluster on HyperPod
runtime:
  name: python
  options:
    virtualenv: .venv
