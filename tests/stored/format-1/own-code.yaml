# Every kind of function that a user can write. It was piloted, and its report is anonymous.
format: 1
title: A stored study of the user's own code
authors: [The hypotest project]
data: {function: "mine.py:load", normalize: none}
seeds: 2
splits:
  forget: {of: train, classes: [0]}
  retain: {of: train, without: forget}
models:
  net:    {architecture: "mine.py:build", train: {epochs: 4, batch: 10}}
  shrunk: {from: net, unlearn: {method: "mine.py:shrink", norm_mode: eval}}
conditions:
  stored: {}
  dim:    {transform: "mine.py:dim", options: {factor: 0.5}}
  halved: {modify: "mine.py:halve"}
measures:
  gap: {measure: "mine.py:gap"}
hypotheses:
  halving_hurts: {null: It does no harm., alternative: It does harm., model: net, predict: halved < stored}
show:
  others: {model: [net, shrunk], terms: [stored, dim]}
