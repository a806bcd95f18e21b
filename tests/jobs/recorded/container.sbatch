#!/bin/bash -l
# Made by hyperpod-kit: /fsx/results/nvidia-smi-20270102-030405-abcdef/job.sbatch
#SBATCH --chdir=/fsx/ubuntu
#SBATCH --job-name=nvidia-smi
#SBATCH --open-mode=append
#SBATCH --output=/fsx/results/nvidia-smi-20270102-030405-abcdef/job.log
#SBATCH --requeue

export PATH="$PATH:/opt/slurm/bin" SLURM_EXPORT_ENV=ALL
hp=(/usr/bin/python3 -I /fsx/results/nvidia-smi-20270102-030405-abcdef/hp.pyz)
cd /fsx/ubuntu || exit
export HP_RUN_DIR=/fsx/results/nvidia-smi-20270102-030405-abcdef
mkdir -p "$HP_RUN_DIR/checkpoints" || exit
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
    test -e /.hp-container || { echo hp: pyxis did not start the container >&2; exit 1; }
    export NODE_RANK=$SLURM_NODEID SLURM_OVERLAP=1
    exec -- bash -e -c nvidia-smi
}

auto_resume=$(srun --help | grep -q -e --auto-resume && echo --auto-resume=1)
exec "${hp[@]}" run --events /fsx/results/nvidia-smi-20270102-030405-abcdef --secret HF_TOKEN -- \
    srun --nodes=$SLURM_JOB_NUM_NODES --ntasks=$SLURM_JOB_NUM_NODES --ntasks-per-node=1 --kill-on-bad-exit=1 $auto_resume \
    --container-env=HP_RUN_DIR,HP_CHECKPOINT_DIR,HP_ATTEMPT,PYTHONUNBUFFERED,MASTER_ADDR,MASTER_PORT,PET_NNODES,PET_NPROC_PER_NODE,PET_RDZV_BACKEND,PET_RDZV_ENDPOINT,PET_RDZV_ID,HF_TOKEN \
    --container-image=/fsx/images/torch.sqsh \
    --container-mounts=/fsx:/fsx,/opt/dlami/nvme:/scratch,/dev/null:/.hp-container \
    --container-name=torch \
    --container-remap-root \
    --container-workdir=/fsx/ubuntu \
    --container-writable \
    bash -c "$(declare -f task); task"

#!/bin/bash -l
# Made by hyperpod-kit: /fsx/results/nvidia-smi-20270102-030405-abcdef/notice.sbatch
#SBATCH --job-name=hp-notice
#SBATCH --mem=256M
#SBATCH --open-mode=append
#SBATCH --output=/fsx/results/nvidia-smi-20270102-030405-abcdef/notice.log
#SBATCH --partition=dev
#SBATCH --requeue
#SBATCH --time=15

export PATH="$PATH:/opt/slurm/bin" SLURM_EXPORT_ENV=ALL
exec /usr/bin/python3 -I /fsx/results/nvidia-smi-20270102-030405-abcdef/hp.pyz notify /fsx/results/nvidia-smi-20270102-030405-abcdef
