#!/bin/bash
#SBATCH --job-name=dboost
#SBATCH --cpus-per-task=2
#SBATCH --mem=8G
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --signal=B:TERM@120

# Holds the scheduler and the training command; the workers are jobs of their own.
# Submit it from the project's folder, with the Python environment active:
#   sbatch deploy/slurm/train.sbatch --interface ib0 --jobs 4 -- DATA --target COLUMN \
#       --checkpoint FOLDER --output model.json
# exec lets the signal that Slurm sends before the time limit reach dboost.
exec python deploy/slurm/train.py "$@"
