# One checkpoint stands for six seeds.
format: 1
data: {path: shapes.npz, normalize: none}
seeds: 6
models:
  saved: {architecture: simple_cnn, width: 1/16, checkpoint: saved.safetensors}
conditions: {stored: {}, changed: {swap: same_class}}
hypotheses:
  claim: {null: It does no harm., alternative: It does harm., measure: nll, predict: changed != stored}
