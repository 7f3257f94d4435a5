# A checkpoint for each seed.
format: 1
title: A stored study of checkpoints
data: {path: shapes.npz, normalize: {mean: 0.5, std: 0.25}}
seeds: 2
models:
  saved: {architecture: simple_cnn, width: 1/16, checkpoint: "saved-{seed}.safetensors"}
conditions: {stored: {}, same: {swap: same_class}}
analysis: {test: permutation, correction: bonferroni}
hypotheses:
  swap_hurts: {null: It does no harm., alternative: It does harm., measure: nll, predict: same > stored}
