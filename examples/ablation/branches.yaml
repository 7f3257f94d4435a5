format: 1
title: Does a small ResNet depend most on its last residual branch?
data: digits
seeds: 5

models:
  net: {architecture: resnet8, train: {epochs: 8}}

conditions:
  intact:       {}
  last_branch:  {ablate: mean, layers: [layer3.0.bn2]}
  other_branch: {like: last_branch}
  each_branch:  {ablate: mean, layers: ["layer*.bn2"], sweep: each_layer}

controls:
  learned: {predict: intact > 0.8}

hypotheses:
  last_matters_more:
    null: Ablating the last branch costs at most five points more than ablating another branch.
    alternative: Ablating the last branch costs over five points more than ablating another branch.
    predict: last_branch < other_branch
    margin: 0.05

show:
  accuracy lost: {terms: [intact - each_branch]}
