"""The `hypotest` command line.

Start with `commands`, which parses the arguments and calls `hypotest.study`. `new_plans`, `checks`, `results`,
`reproduction` and `reference` print what a command returns to standard output. `progress` shows progress on standard
error. They all print through the helpers in `console`. `compare` defines the command `hypotest compare`, and `gate` the
options `--json` and `--require`.
"""
