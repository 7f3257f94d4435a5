format: 1
table: copies.csv
seeds: 8
accept: [identical_seeds]
hypotheses:
  claim: {null: It is not so., alternative: It is so., measure: accuracy, predict: ours > base}
