# Locked before its table existed, and then run.
format: 1
title: A stored study of a table that came later
table: {path: later.jsonl, where: {version: "1.10"}, repeats: mean}
seeds: 4
measures: {accuracy: {}}
hypotheses:
  better: {null: It is no better., alternative: It is better., predict: new > old}
