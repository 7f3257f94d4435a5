format: 1
title: Does the tuned model answer more questions? (made-up data)

table:
  path: "logs/{model}.jsonl"
  example: id
  cluster: passage
  examples: 500

measures:
  accuracy: {column: grade, values: {correct: 1, wrong: 0}}

controls:
  above_chance: {predict: base > 0.25}

hypotheses:
  tuning_helps:
    null: The tuned model gains at most two points of accuracy.
    alternative: The tuned model gains more than two points of accuracy.
    predict: tuned > base
    margin: 0.02
