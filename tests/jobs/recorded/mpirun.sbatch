#!/bin/bash -l
# Made by hyperpod-kit: /fsx/results/mpirun-20270102-030405-abcdef/job.sbatch
#SBATCH --chdir=/fsx/ubuntu
#SBATCH --exclusive
#SBATCH --gres=gpu:8
#SBATCH --job-name=mpirun
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --open-mode=append
#SBATCH --output=/fsx/results/mpirun-20270102-030405-abcdef/job.log
#SBATCH --requeue

export PATH="$PATH:/opt/slurm/bin" SLURM_EXPORT_ENV=ALL
hp=(/usr/bin/python3 -I /fsx/results/mpirun-20270102-030405-abcdef/hp.pyz)
cd /fsx/ubuntu || exit
export HP_RUN_DIR=/fsx/results/mpirun-20270102-030405-abcdef
mkdir -p "$HP_RUN_DIR/checkpoints" || exit
for disk in /opt/{dlami/nvme,sagemaker}{/tmp,} /var/tmp; do [[ -w $disk ]] && break; done
export HP_CHECKPOINT_DIR="$HP_RUN_DIR/checkpoints"
export HP_ATTEMPT=$((${SLURM_RESTART_COUNT:-0} + 1))
export HP_LOCAL_DIR=$disk/hp-job-$SLURM_JOB_ID
export PYTHONUNBUFFERED=1
export MASTER_ADDR=$SLURMD_NODENAME
export MASTER_PORT=$((20000 + SLURM_JOB_ID % 10000))
export PET_NNODES=$SLURM_JOB_NUM_NODES
export PET_NPROC_PER_NODE=8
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
scontrol show hostnames | sed 's/$/ slots=8/' >"$HP_HOSTFILE"

setup() {
    set -e
    mkdir -p "$HP_LOCAL_DIR"
    export PATH="$HP_LOCAL_DIR/venv/bin:$HP_LOCAL_DIR/bin:$PATH"
    export PYTHONUSERBASE="$HP_LOCAL_DIR" UV_PROJECT_ENVIRONMENT="$HP_LOCAL_DIR/venv"
    eval 'make install'
}
task() {
    others=$((SLURM_JOB_NUM_NODES - 1))
    srun --nodes=$others --ntasks=$others --ntasks-per-node=1 --exclude="$SLURMD_NODENAME" \
        bash -c "$(declare -f setup); setup" || exit
    setup
    exec -- mpirun ./solve
}

exec "${hp[@]}" run --events /fsx/results/mpirun-20270102-030405-abcdef -- \
    bash -c "$(declare -f setup task); task"
