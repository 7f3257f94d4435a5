# A preregistration for methods that are each trained on many data sets. Edit it freely until it is locked.
# Lock it with "hypotest register" while the table does not exist yet, and its hypotheses are confirmatory.
# If the table exists already, they are retrospective.
format: 1
title: Does the new method beat the baseline across data sets? (made-up example data)

table:
  path: "benchmark.csv"         # one row for each method, data set and seed
  model: method
  task: dataset                 # each method was trained anew on each of these
  tasks: [concrete, energy, housing, naval, power, protein, wine, yacht]    # a missing task makes the verdict invalid

seeds: 3

measures:
  rmse: {task_scale: log}       # compares ratios; or none, or {low: NUMBER or COLUMN, high: NUMBER or COLUMN}

analysis:
  tasks: sampled                # a claim about new data sets like these; "fixed" is about these alone, and allows iqm()

hypotheses:
  lower_error:
    null: On average over data sets, the new method's error is not lower.
    alternative: It is lower.
    predict: mean(ours) < mean(baseline)        # without mean(), the claim would be about every single data set
    expect: {effect: 0.07, spread: 0.025}       # optional: "hypotest check" computes the statistical power from it
  usually_lower:
    null: A run of the new method has the lower error at most half of the time.
    alternative: It has the lower error more often than not.
    predict: improvement(baseline, ours) > 0.5  # the probability that a run of the first has the higher value
