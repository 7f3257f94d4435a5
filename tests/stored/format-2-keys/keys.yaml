# Made-up credentials stand in a command, in the script and here: https://ada:s3cretPassw0rd@example.org/data
format: 1
title: A stored study with credentials in its lock
attach_code: true
seeds: 2
models:
  new: {command: "env WANDB_API_KEY=0ddba11c0ffee5ca1ab1e0ddba11c0de5ca1ab1e python train.py {seed} 0.2 {out}", results: "{out}/metrics.json"}
  old: {command: "python train.py {seed} 0 {out} ${STORED_VARIANT}", results: "{out}/metrics.json"}
hypotheses:
  gains: {null: It gains nothing., alternative: It gains., predict: new > old}
