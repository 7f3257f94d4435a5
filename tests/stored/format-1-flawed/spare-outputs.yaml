# The checkpoint has 20 outputs, and the data 3 classes.
format: 1
data: {path: shapes.npz, normalize: none}
analysis: {unit: example}
models:
  saved: {architecture: simple_cnn, width: 1/16, checkpoint: wide.safetensors}
conditions: {stored: {}, changed: {swap: same_class}}
hypotheses:
  claim: {null: It does no harm., alternative: It does harm., measure: nll, predict: changed > stored}
