"""Run the trials of a plan whose module and data are in memory, for `hypotest.measure`.

The validation and the evaluation are those of any other plan. Only reading and writing differ:

- `inputs` takes the module, the data, functions and vectors from memory instead of reading files.
- `store` keeps statistics and scores in memory instead of writing files.

Start with the module `trials`, which uses both to run the plan.
"""
