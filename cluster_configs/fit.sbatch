#!/bin/bash
# The client and the scheduler as a small job of their own, which submits the workers' jobs:
#   sbatch cluster_configs/fit.sbatch /data/events.parquet -k 64 -o runs/events
# Should it run out of time, the same line again resumes from the checkpoint.
#SBATCH --job-name=daskgmm
#SBATCH --cpus-per-task=2
#SBATCH --mem=4G
#SBATCH --time=12:00:00
#SBATCH --signal=B:TERM@60

# Submit it from the environment that holds daskgmm. With exec, the signal above reaches the fit.
exec daskgmm fit --cluster-config cluster_configs/slurm.yaml "$@"
