# The user's functions, which read files: one before the lock, and one only in a trial.
format: 1
title: A stored study of the user's functions
attach_code: true
data: {path: shapes.npz}
seeds: 2
splits:
  forget: {of: train, classes: [0]}
  retain: {of: train, without: forget}
models:
  net:    {architecture: "mine.py:build", train: {epochs: 4, batch: 10}}
  shrunk: {from: net, unlearn: {method: "mine.py:shrink", norm_mode: eval}}
conditions:
  stored: {}
  dim:    {transform: "mine.py:dim"}
hypotheses:
  dimming_hurts: {null: It does no harm., alternative: It does harm., model: net, measure: nll, predict: dim > stored}
show:
  others: {model: [net, shrunk], measure: nll, terms: [stored]}
