# A table of examples in clusters, locked before the table existed.
format: 1
title: A stored study of a table with examples
table: {path: items.csv, example: question, cluster: passage, examples: 60}
measures:
  accuracy: {column: grade, values: {correct: 1, wrong: 0}}
hypotheses:
  gains: {null: It gains nothing., alternative: It gains., predict: new > old}
