# The script was edited after the first run, and the study was amended and run again.
format: 1
title: A stored study of an edited script

seeds: 2
models:
  new: {command: "python edited.py {seed} 0.2 {out}", results: "{out}/metrics.json"}
  old: {command: "python edited.py {seed} 0 {out}", results: "{out}/metrics.json"}
hypotheses:
  gains: {null: It gains nothing., alternative: It gains., predict: new > old}
