#!/bin/bash -l
# Made by hyperpod-kit: /fsx/results/asr/run-20270102-030405-abcdef/stage-prepare/job.sbatch
#SBATCH --chdir=/fsx/ubuntu
#SBATCH --job-name=asr-prepare
#SBATCH --mincpus=16
#SBATCH --open-mode=append
#SBATCH --output=/fsx/results/asr/run-20270102-030405-abcdef/stage-prepare/job.log
#SBATCH --requeue

export PATH="$PATH:/opt/slurm/bin" SLURM_EXPORT_ENV=ALL
hp=(/usr/bin/python3 -I /fsx/results/asr/run-20270102-030405-abcdef/hp.pyz)
cd /fsx/ubuntu || exit
export HP_RUN_DIR=/fsx/results/asr/run-20270102-030405-abcdef/stage-prepare
mkdir -p "$HP_RUN_DIR/checkpoints" || exit
export HP_CHECKPOINT_DIR="$HP_RUN_DIR/checkpoints"
export HP_ATTEMPT=$((${SLURM_RESTART_COUNT:-0} + 1))
export HP_PIPELINE_DIR=/fsx/results/asr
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
    exec -- bash -e -c 'make data'
}

auto_resume=$(srun --help | grep -q -e --auto-resume && echo --auto-resume=1)
exec "${hp[@]}" run --events /fsx/results/asr -- \
    srun --nodes=$SLURM_JOB_NUM_NODES --ntasks=$SLURM_JOB_NUM_NODES --ntasks-per-node=1 --kill-on-bad-exit=1 $auto_resume \
    bash -c "$(declare -f task); task"

#!/bin/bash -l
# Made by hyperpod-kit: /fsx/results/asr/run-20270102-030405-abcdef/stage-train/job.sbatch
#SBATCH --chdir=/fsx/ubuntu
#SBATCH --exclusive
#SBATCH --gres=gpu:8
#SBATCH --job-name=asr-train
#SBATCH --open-mode=append
#SBATCH --output=/fsx/results/asr/run-20270102-030405-abcdef/stage-train/job.log
#SBATCH --requeue

export PATH="$PATH:/opt/slurm/bin" SLURM_EXPORT_ENV=ALL
hp=(/usr/bin/python3 -I /fsx/results/asr/run-20270102-030405-abcdef/hp.pyz)
cd /fsx/ubuntu || exit
export HP_RUN_DIR=/fsx/results/asr/run-20270102-030405-abcdef/stage-train
mkdir -p "$HP_RUN_DIR/checkpoints" || exit
export HP_CHECKPOINT_DIR="$HP_RUN_DIR/checkpoints"
export HP_ATTEMPT=$((${SLURM_RESTART_COUNT:-0} + 1))
export HP_PIPELINE_DIR=/fsx/results/asr
export PYTHONUNBUFFERED=1
export MASTER_ADDR=$SLURMD_NODENAME
export MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))
export PET_NNODES=$SLURM_JOB_NUM_NODES
export PET_NPROC_PER_NODE=8
export PET_RDZV_BACKEND=c10d
export PET_RDZV_ENDPOINT=$MASTER_ADDR:$MASTER_PORT
export PET_RDZV_ID=$SLURM_JOB_ID

task() {
    export NODE_RANK=$SLURM_NODEID SLURM_OVERLAP=1
    exec -- python train.py
}

auto_resume=$(srun --help | grep -q -e --auto-resume && echo --auto-resume=1)
exec "${hp[@]}" run --events /fsx/results/asr -- \
    srun --nodes=$SLURM_JOB_NUM_NODES --ntasks=$SLURM_JOB_NUM_NODES --ntasks-per-node=1 --kill-on-bad-exit=1 $auto_resume \
    bash -c "$(declare -f task); task"

#!/bin/bash -l
# Made by hyperpod-kit: /fsx/results/asr/run-20270102-030405-abcdef/notice.sbatch
#SBATCH --job-name=hp-notice
#SBATCH --mem=256M
#SBATCH --open-mode=append
#SBATCH --output=/fsx/results/asr/run-20270102-030405-abcdef/notice.log
#SBATCH --partition=dev
#SBATCH --requeue
#SBATCH --time=15

export PATH="$PATH:/opt/slurm/bin" SLURM_EXPORT_ENV=ALL
exec /usr/bin/python3 -I /fsx/results/asr/run-20270102-030405-abcdef/hp.pyz notify /fsx/results/asr
