"""Turn a table of results, held as text in a `Sheet`, into the trials of a plan.

Start at `importer.import_table`. It reads the file with the options that `read_options` derives from the plan, and then
runs these stages:

1. `layout` works out the role of each column, and `spelling` matches the table's names to the plan's names. If the
   table has tasks, `tasks` turns each model into a family with one member per task, such as `ours[cifar10]`.
2. `cells` labels each row with its model, condition, measure and seed, and selects the entries that the design
   needs.
3. `inventory` lists the names in the table, against which the plan's predictions are resolved.
4. `values` parses the entries. It calls `plausibility` to check the numbers, `failures` to handle failed
   runs, and `repeats` to reduce several rows for one trial to a single value. `task_scales` then normalises them.
   For a metric such as F1, the module `predictions` reads the classes or texts that the models predicted, and
   `shared_labels` compares the runs' labels.
5. `examples` aggregates per-example scores into trials, and into a sum for each block of examples. It calls
   `metric_trials` for a measure that is not simply the mean of its rows. `attempts` checks the rows for pass@k.
6. `diagnostics` reports rows that were left out or may have been misread.

`preparation` wraps the result in the `PreparedPlan` interface.

Throughout this package, an entry is the text at one row and column of the table, and a score is the value of one trial
or of one example within a trial. A role is what a column contributes to a trial: its model, condition, measure, seed,
task, example, cluster or value.
"""
