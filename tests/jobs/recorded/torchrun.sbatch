#!/bin/bash -l
# Made by hyperpod-kit: /fsx/results/lora-train-20270102-030405-abcdef/job.sbatch
#SBATCH --chdir=/fsx/results/lora-train-20270102-030405-abcdef/code
#SBATCH --exclusive
#SBATCH --gres=gpu:4
#SBATCH --job-name=lora-train
#SBATCH --nodes=2
#SBATCH --open-mode=append
#SBATCH --output=/fsx/results/lora-train-20270102-030405-abcdef/job.log
#SBATCH --partition=ml.g6e.12xlarge
#SBATCH --requeue
#SBATCH --time=12:00:00

export PATH="$PATH:/opt/slurm/bin" SLURM_EXPORT_ENV=ALL
hp=(/usr/bin/python3 -I /fsx/results/lora-train-20270102-030405-abcdef/hp.pyz)
cd /fsx/results/lora-train-20270102-030405-abcdef/code || exit
export HP_RUN_DIR=/fsx/results/lora-train-20270102-030405-abcdef
mkdir -p "$HP_RUN_DIR/checkpoints" || exit
export HP_CHECKPOINT_DIR="$HP_RUN_DIR/checkpoints"
export HP_ATTEMPT=$((${SLURM_RESTART_COUNT:-0} + 1))
export PYTHONUNBUFFERED=1
export MASTER_ADDR=$SLURMD_NODENAME
export MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))
export PET_NNODES=$SLURM_JOB_NUM_NODES
export PET_NPROC_PER_NODE=4
export PET_RDZV_BACKEND=c10d
export PET_RDZV_ENDPOINT=$MASTER_ADDR:$MASTER_PORT
export PET_RDZV_ID=$SLURM_JOB_ID
export HP_HOSTFILE="$HP_RUN_DIR/hostfile"
export OMPI_MCA_orte_default_hostfile="$HP_HOSTFILE"
export PRTE_MCA_prte_default_hostfile="$HP_HOSTFILE"
export NCCL_SOCKET_IFNAME=^docker,lo,veth
export NCCL_DEBUG=WARN
export FI_PROVIDER=efa
export FI_EFA_USE_HUGE_PAGE=0
scontrol show hostnames | sed 's/$/ slots=4/' >"$HP_HOSTFILE"

task() {
    export NODE_RANK=$SLURM_NODEID
    if ((SLURM_STEP_ID > 0)); then  # --auto-resume has swapped a node, and reruns only this step
        hosts=($(scontrol show hostnames "$(squeue -h -j $SLURM_JOB_ID -o %N)")) && MASTER_ADDR=${hosts[0]}
        ((NODE_RANK)) || printf '%s slots=4\n' "${hosts[@]}" >"$HP_HOSTFILE"
    fi
    # srun stops the other nodes at a failure, and would report their status in place of its cause.
    trap : TERM
    (exec -- torchrun train.py) && exit
    status=$?; echo $status >>"$HP_RUN_DIR/.failures"; exit $status
}

auto_resume=$(srun --help | grep -q -e --auto-resume && echo --auto-resume=1)
exec "${hp[@]}" run --events /fsx/results/lora-train-20270102-030405-abcdef --resume 3 --grace 300 -- \
    srun --nodes=$SLURM_JOB_NUM_NODES --ntasks=$SLURM_JOB_NUM_NODES --ntasks-per-node=1 --kill-on-bad-exit=1 $auto_resume \
    bash -c "$(declare -f task); task"
