"""Run a study's work in other processes, cache the results, and observe what the work depends on.

Nothing in this package imports torch.

Modules:
    `store` is the on-disk cache of finished results. Start there.
    `executors` distributes jobs to worker processes, on this machine or on a Slurm cluster.
    `commands` runs the user's commands, and `supervisor` is the process that watches over each of them.
    `inputs` records the files, variables and packages that each run used, and detects changes to them.
"""
