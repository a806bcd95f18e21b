#!/bin/bash -l
# Made by hyperpod-kit: /fsx/results/my-run-20270102-030405-abcdef/job.sbatch
#SBATCH --chdir=/fsx/ubuntu
#SBATCH --exclude=c1
#SBATCH --exclusive
#SBATCH --job-name="my run"
#SBATCH --nodes=2
#SBATCH --open-mode=append
#SBATCH --output=/fsx/ubuntu/log-%j.out
#SBATCH --requeue

export PATH="$PATH:/opt/slurm/bin" SLURM_EXPORT_ENV=ALL
hp=(/usr/bin/python3 -I /fsx/results/my-run-20270102-030405-abcdef/hp.pyz)
cd /fsx/ubuntu || exit
export HP_RUN_DIR=/fsx/results/my-run-20270102-030405-abcdef
mkdir -p "$HP_RUN_DIR/checkpoints" || exit
export HP_CHECKPOINT_DIR="$HP_RUN_DIR/checkpoints"
export HP_ATTEMPT=$((${SLURM_RESTART_COUNT:-0} + 1))
export PYTHONUNBUFFERED=1
export MASTER_ADDR=$SLURMD_NODENAME
export MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))
export HP_HOSTFILE="$HP_RUN_DIR/hostfile"
export NCCL_SOCKET_IFNAME=^docker,lo,veth
export NCCL_DEBUG=WARN
export FI_PROVIDER=efa
export FI_EFA_USE_HUGE_PAGE=0
scontrol show hostnames | sed 's/$/ slots=1/' >"$HP_HOSTFILE"

task() {
    exec -- /fsx/results/my-run-20270102-030405-abcdef/train.sbatch --fast
}

exec "${hp[@]}" run --events /fsx/results/my-run-20270102-030405-abcdef --copy-output /fsx/results/my-run-20270102-030405-abcdef/job.log -- \
    bash -c "$(declare -f task); task"
