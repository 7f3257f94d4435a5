# One checkpoint, judged over its test images.
format: 1
title: A stored study of one checkpoint
data: {path: shapes.npz, normalize: {mean: 0.5, std: 0.25}}
models:
  saved: {architecture: simple_cnn, width: 1/16, checkpoint: saved-0.safetensors}
conditions: {stored: {}, same: {swap: same_class}}
analysis: {unit: example, test: wilcoxon}
hypotheses:
  swap_hurts: {null: It does no harm., alternative: It does harm., measure: nll, predict: same > stored}
