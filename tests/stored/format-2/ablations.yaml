# Ablations and adaptation of built-in networks, under looks.
format: 1
title: A stored study of ablations
data: {path: shapes.npz}
seeds: 3
models:
  net: {architecture: resnet8, width: 1/4, train: {epochs: 2, batch: 16, lr: 0.05}}
conditions:
  intact:    {}
  zeroed:    {ablate: zero, layers: layer2, channels: [0, 1]}
  matched:   {like: zeroed}
  averaged:  {ablate: mean, layers: layer1}
  resampled: {ablate: resample, layers: layer3}
analysis: {looks: [2, 3], skew: 0}
hypotheses:
  finite: {null: The loss is huge., alternative: It is not., measure: nll, predict: zeroed < 500}
  needed: {null: The channels matter no more than others., alternative: They do., measure: nll, predict: zeroed > matched}
show:
  others: {measure: nll, terms: [intact, averaged, resampled]}
