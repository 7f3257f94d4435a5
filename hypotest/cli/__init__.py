"""The `hypotest` command line.

Start with `commands`, which parses the arguments and calls `hypotest.study`. `new_plans`, `checks`, `results` and
`reference` print what a command returns to standard output. `progress` shows progress on standard error. They all print
through the helpers in `console`.
"""
