# A preregistration that compares models item by item, as language models are compared. No seeds are needed.
# Lock it with "hypotest register" while no file of results exists yet, and its hypotheses are confirmatory.
# If one exists already, they are retrospective.
format: 1
title: Does the tuned model answer more questions? (made-up example data)

table:
  path: "evals.csv"             # or a pattern, such as "logs/{model}/samples_*.jsonl"
  example: question             # each model must have a score for the same ones
  cluster: passage              # questions about one passage go together; leave it out if yours do not
  examples: 240                 # how many there must be, so that nobody can stop at a good moment

measures:
  accuracy: {column: grade, values: {correct: 1, wrong: 0}}

controls:                       # did the experiment itself work? A failure makes the verdicts invalid
  above_chance: {predict: base > 0.25}

hypotheses:
  tuned_is_better:
    null: The tuned model gains at most two points of accuracy.
    alternative: It gains more.
    predict: tuned > base
    margin: 0.02                # the smallest effect that matters
