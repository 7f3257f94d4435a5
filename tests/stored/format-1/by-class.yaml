# The weights that a function comes with, judged over the classes.
format: 1
title: A stored study of a pretrained network
data: {path: shapes.npz, normalize: none}
models:
  given: {architecture: "given.py:build", pretrained: true}
conditions: {stored: {}, dark: {corruption: contrast, severity: 5}}
analysis: {unit: class, correction: none}
hypotheses:
  contrast_matters: {null: It does not., alternative: It does., measure: nll, predict: dark != stored, margin: 0.5}
