# A preregistration for results that another program writes. Edit it freely until it is locked.
# Lock it with "hypotest register" while the table does not exist yet, and its hypotheses are confirmatory.
# If the table exists already, they are retrospective.
format: 1
title: Does the new method beat the baseline? (made-up example data)

table:
  path: "table.csv"             # CSV, JSON, Parquet or Excel, or a pattern such as "runs/{method}/{seed}.json"
  where: {state: finished}      # use only these rows
  model: "{method}"             # a column, or a pattern of columns such as "{method}[{dataset}]"
  seed: "{seed}"

seeds: 8                        # seeds 0 to 7 are required, so a missing run makes the verdict invalid

measures:
  accuracy: {column: test_acc, scale: 0.01}     # converts percentages to fractions
  loss:     {column: test_loss}

controls:                       # checks that the experiment worked; if one fails, the hypotheses on its model are invalid
  trained: {measure: accuracy, predict: baseline > 0.8}

hypotheses:
  more_accurate:
    null: The new method gains at most half a point of accuracy.
    alternative: It gains more.
    measure: accuracy
    predict: ours > baseline
    margin: 0.005                               # the smallest effect that matters
    expect: {effect: 0.015, spread: 0.005}      # optional: "hypotest check" computes the statistical power from it
  same_loss:
    null: The two methods' test losses differ by 0.03 or more.
    alternative: They differ by less.
    measure: loss
    predict: ours ~ baseline
    margin: 0.03
    expect: {effect: 0, spread: 0.015}
