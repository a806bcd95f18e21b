#!/bin/bash -l
# Made by hyperpod-kit: /fsx/results/rates/run-20270102-030405-abcdef/job.sbatch
#SBATCH --array=0-1%2
#SBATCH --chdir=/fsx/ubuntu
#SBATCH --job-name=rates
#SBATCH --open-mode=append
#SBATCH --output=/fsx/results/rates/run-20270102-030405-abcdef/slurm.log
#SBATCH --requeue

export PATH="$PATH:/opt/slurm/bin" SLURM_EXPORT_ENV=ALL
hp=(/usr/bin/python3 -I /fsx/results/rates/run-20270102-030405-abcdef/hp.pyz)
cd /fsx/ubuntu || exit
variables=$("${hp[@]}" configuration $((SLURM_ARRAY_TASK_ID + ${1:-0}))) || exit
eval "$variables"
export HP_RUN_DIR=/fsx/results/rates/"$HP_CONFIGURATION"
mkdir -p "$HP_RUN_DIR/checkpoints" || exit
exec >>"$HP_RUN_DIR/job.log" 2>&1
export HP_CHECKPOINT_DIR="$HP_RUN_DIR/checkpoints"
export HP_ATTEMPT=$((${SLURM_RESTART_COUNT:-0} + 1))
export PYTHONUNBUFFERED=1
export MASTER_ADDR=$SLURMD_NODENAME
export MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))
export PET_NNODES=$SLURM_JOB_NUM_NODES
export PET_NPROC_PER_NODE=${SLURM_GPUS_ON_NODE:-1}
export PET_RDZV_BACKEND=c10d
export PET_RDZV_ENDPOINT=$MASTER_ADDR:$MASTER_PORT
export PET_RDZV_ID=$SLURM_JOB_ID

task() {
    export NODE_RANK=$SLURM_NODEID SLURM_OVERLAP=1
    exec -- train --lr="$HP_PARAM_LR"
}

auto_resume=$(srun --help | grep -q -e --auto-resume && echo --auto-resume=1)
exec "${hp[@]}" run --events /fsx/results/rates -- \
    srun --nodes=$SLURM_JOB_NUM_NODES --ntasks=$SLURM_JOB_NUM_NODES --ntasks-per-node=1 --kill-on-bad-exit=1 $auto_resume \
    bash -c "$(declare -f task); task"
