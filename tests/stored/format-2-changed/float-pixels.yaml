format: 1
data: {path: floats.npz, normalize: {mean: 0.5, std: 0.25}}
models:
  net: {architecture: simple_cnn, width: 1/16, checkpoint: saved-0.safetensors}
conditions:
  plain: {}
  swapped: {swap: same_class}
hypotheses:
  claim: {null: It is not so., alternative: It is so., measure: nll, predict: swapped < 50}
