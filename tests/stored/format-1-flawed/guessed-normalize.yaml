# The checkpoint has no "normalize".
format: 1
data: {path: shapes.npz}
analysis: {unit: example}
models:
  saved: {architecture: simple_cnn, width: 1/16, checkpoint: saved.safetensors}
conditions: {stored: {}, changed: {swap: same_class}}
hypotheses:
  claim: {null: It does no harm., alternative: It does harm., measure: nll, predict: changed > stored}
