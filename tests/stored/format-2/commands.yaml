# Commands with a variable and attached code. The study was piloted, and reworded after its run.
format: 1
title: A stored study of commands
attach_code: true
seeds: 2
models:
  new: {command: "python train.py {seed} 0.2 {out} ${STORED_VARIANT}", results: "{out}/metrics.json"}
  old: {command: "python train.py {seed} 0 {out} ${STORED_VARIANT}", results: "{out}/metrics.json"}
hypotheses:
  gains: {null: It gains nothing., alternative: It gains some., predict: new > old}
