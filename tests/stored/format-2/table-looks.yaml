# A table that grew from the first look to the second.
format: 1
title: A stored study of a table with looks
table: {path: growing.csv}
seeds: 4
analysis: {looks: [2, 4], skew: 0}
hypotheses:
  gains: {null: It gains nothing., alternative: It gains., predict: new > old}
