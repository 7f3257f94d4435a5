# A preregistration that compares models item by item, as is usual for language models. No seeds are needed.
# Lock it with "hypotest register" while no file of results exists yet, and its hypotheses are confirmatory.
# If one exists already, they are retrospective.
format: 1
title: Does the tuned model answer more questions? (made-up example data)

table:
  path: "evals.csv"             # or a pattern, such as "logs/{model}/samples_*.jsonl"
  example: question             # the column that identifies an item; all models must be scored on the same items
  cluster: passage              # questions about one passage are not independent; delete this if yours are
  examples: 240                 # the number of items, fixed in advance so that you cannot stop at a favourable result

measures:
  accuracy: {column: grade, values: {correct: 1, wrong: 0}}

controls:                       # checks that the experiment worked; if one fails, the hypotheses on its model are invalid
  above_chance: {predict: base > 0.25}

hypotheses:
  tuned_is_better:
    null: The tuned model gains at most two points of accuracy.
    alternative: It gains more.
    predict: tuned > base
    margin: 0.02                # the smallest effect that matters
