# One result stands under ten seeds.
format: 1
table: {path: copies.csv}
seeds: 10
measures: {accuracy: {}}
hypotheses:
  claim: {null: It does not hold., alternative: It holds., predict: new > old}
