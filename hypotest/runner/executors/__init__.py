"""Executors, which run a study's jobs in other processes.

`assignment` defines the work that an executor is given. `local` runs the work in a pool of processes on this machine,
and `worker` is the code inside each process. `slurm` submits a Slurm job array, each of whose tasks uses `local` on its
node. Results are never sent back to the caller: workers write them to the store. Start with `assignment`.
"""
