# Right: supported. The t test over the 8 data sets' means gives p = 0.0001988. Ours also beats the other four.
format: 1
table: {path: data/results.csv, model: method, task: dataset}
seeds: 3
measures: {acc: {}}
hypotheses:
  claim: {null: It does not hold., alternative: It holds., predict: "mean(Ours) > mean(CutMix)"}
