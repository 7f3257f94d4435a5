"""Running jobs in other processes: `local` on this machine, `slurm` on a cluster. Results go to the store."""
