# A margin of 2 on fractions.
format: 1
table: {path: margin-in-points.csv}
seeds: 6
measures: {accuracy: {}}
hypotheses:
  claim: {null: It does not hold., alternative: It holds., predict: new ~ old, margin: 2}
