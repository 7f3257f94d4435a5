# One of its four runs failed. It succeeds once a file called mended exists.
format: 1
title: A stored study that is not finished

seeds: 2
models:
  new: {command: "python train.py {seed} 0.2 {out} fragile", results: "{out}/metrics.json"}
  old: {command: "python train.py {seed} 0 {out} fragile", results: "{out}/metrics.json"}
hypotheses:
  gains: {null: It gains nothing., alternative: It gains., predict: new > old}
