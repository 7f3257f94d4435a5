format: 1
table: {path: items.csv, example: id, examples: 250}
hypotheses:
  claim: {null: It is not so., alternative: It is so., measure: accuracy, predict: ours > base}
