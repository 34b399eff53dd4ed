#!/usr/bin/env bash
# One run on SLURM without Hydra's launcher. With gengap on your PATH:
#
#   sbatch scripts/job.sbatch experiment=mnist_mlp seed=0
#   sbatch --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 scripts/job.sbatch experiment=cifar10_mlp
#
# Two minutes before the time limit, the run saves and requeues itself.
#SBATCH --job-name=gengap
#SBATCH --nodes=1
#SBATCH --cpus-per-task=2
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=USR2@120
#SBATCH --open-mode=append

tasks=${SLURM_NTASKS:-$SLURM_JOB_NUM_NODES}
exec srun --cpus-per-task="$SLURM_CPUS_PER_TASK" gengap "$@" \
  trainer.num_nodes="$SLURM_JOB_NUM_NODES" trainer.devices=$((tasks / SLURM_JOB_NUM_NODES))
