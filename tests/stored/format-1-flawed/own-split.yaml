# The checkpoint is scored on a split that hypotest drew.
format: 1
data: {path: undivided.npz, normalize: none}
analysis: {unit: example}
models:
  saved: {architecture: simple_cnn, width: 1/16, checkpoint: saved.safetensors}
conditions: {stored: {}, changed: {swap: same_class}}
hypotheses:
  claim: {null: It does no harm., alternative: It does harm., measure: nll, predict: changed > stored}
