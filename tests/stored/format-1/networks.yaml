# As small as a study can be that uses most kinds of entry. Its networks hardly learn.
format: 1
title: A stored study of networks
data: digits
seeds: 2
splits:
  few:    {of: test, part: [0, 0.05]}
  forget: {of: train, classes: [0]}
  retain: {of: train, without: forget}
models:
  base:    {architecture: resnet8, width: 1/8, train: {epochs: 2}}
  early:   {from: base, epoch: 1}
  placebo: {from: base, unlearn: {method: forward_only, steps: 5, norm_mode: train}}
conditions:
  stored: {}
  same:   {swap: same_class}
  recal:  {swap: {from: retain, images: 100}}
  dim:    {transform: "own.py:dim", options: {factor: 0.5}}
  moved:  {attack: fgsm, ball: {linf: 0.1}, source: early}
  both:   [dim, same]
measures:
  loss: {measure: nll, split: few}
controls:
  finite: {model: base, predict: stored < 10}
hypotheses:
  swap_hurts: {null: It does no harm., alternative: It does harm., model: base, predict: both > dim}
  recal_helps: {null: It does not help., alternative: It helps., model: placebo, predict: recal < stored, margin: 0.01}
  attack_transfers: {null: It does no harm., alternative: It does harm., model: base, predict: moved > stored}
