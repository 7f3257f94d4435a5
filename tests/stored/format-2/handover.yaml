# A command writes each checkpoint, and hypotest measures it.
format: 1
title: A stored study of networks that a command trains
data: {path: shapes.npz, normalize: none}
seeds: 2
models:
  net: {architecture: simple_cnn, width: 1/16, command: "sh copy.sh {seed} {out}", checkpoint: "{out}/last.safetensors"}
conditions:
  stored: {}
  same:   {swap: same_class}
hypotheses:
  swap_hurts: {null: It does no harm., alternative: It does harm., measure: nll, predict: same > stored}
