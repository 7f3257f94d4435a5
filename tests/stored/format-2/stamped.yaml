# Commands whose seeds come from a timestamp, by the authority in root.pem.
format: 1
title: A stored study with a timestamp

seeds: {count: 2, from: timestamp}
models:
  new: {command: "python train.py {seed} 0.2 {out}", results: "{out}/metrics.json"}
  old: {command: "python train.py {seed} 0 {out}", results: "{out}/metrics.json"}
hypotheses:
  gains: {null: It gains nothing., alternative: It gains., predict: new > old}
