# Commands that score examples. The report is anonymous.
format: 1
title: A stored study of commands with examples

seeds: 2
models:
  new: {command: "python train.py {seed} 0.2 {out} items", results: {path: "{out}/metrics.json", example: item}}
  old: {command: "python train.py {seed} 0 {out} items", results: {path: "{out}/metrics.json", example: item}}
hypotheses:
  gains: {null: It gains nothing., alternative: It gains., predict: new > old}
