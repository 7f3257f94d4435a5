# Locked before its table, but without "seeds".
format: 1
table: {path: open-seeds.csv}

measures: {accuracy: {}}
hypotheses:
  claim: {null: It does not hold., alternative: It holds., predict: new > old}
