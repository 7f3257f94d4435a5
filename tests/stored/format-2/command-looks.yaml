# Commands under looks. The first look decides.
format: 1
title: A stored study of commands with looks
analysis: {looks: [2, 6], skew: 0}
seeds: 6
models:
  new: {command: "python train.py {seed} 0.2 {out}", results: "{out}/metrics.json"}
  old: {command: "python train.py {seed} 0 {out}", results: "{out}/metrics.json"}
hypotheses:
  gains: {null: It gains nothing., alternative: It gains., predict: new > old}
