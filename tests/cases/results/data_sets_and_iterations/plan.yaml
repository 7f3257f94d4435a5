# Right: supported. The t test over the 20 data sets' means gives p = 3.689e-06.
format: 1
table: {path: data/scores.csv, model: classifier_name, task: dataset_name, seed: iteration}
hypotheses:
  claim: {null: It does not hold., alternative: It holds., predict: "mean(alder) > mean(birch)"}
