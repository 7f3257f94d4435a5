"""Run the shell commands that a plan names, once for each seed.

Modules:
    `command_runner` is the entry point. It finds the unfinished runs and passes them to an executor.
    `assignment` executes one run, in this process or in a worker, and records its inputs.
    `attempts` stores the output, the log and the outcome of each attempt at a run.
    `environment` prepares a command's arguments, PATH and GPU.
    `validation` checks the commands before anything runs.
    `retries` writes the report's note about runs that were started more than once.
"""
