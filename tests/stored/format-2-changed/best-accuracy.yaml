format: 1
table: {path: epochs.csv, repeats: last, order: val_acc}
seeds: 6
hypotheses:
  claim: {null: It is not so., alternative: It is so., measure: accuracy, predict: ours > base}
