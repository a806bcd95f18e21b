export PATH=$PATH:/opt/slurm/bin:/opt/slurm/sbin
