#!/bin/bash
# Usage: sbatch train.slurm FILE... -o DIR [OPTION...], in a folder that all nodes share.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=04:00:00
#SBATCH --requeue
set -euo pipefail

nodes=($(scontrol show hostnames "$SLURM_JOB_NODELIST"))

srun --kill-on-bad-exit torchrun --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node gpu \
    --rdzv-backend c10d --rdzv-endpoint "${nodes[0]}:29500" --rdzv-id "$SLURM_JOB_ID" \
    -m atomnn train --device cuda --resume "$@"
