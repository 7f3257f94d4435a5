# A preregistration about the parts of a network. You can edit it until "hypotest run" locks it and runs it.
format: 1
title: Does a small ResNet need its last residual branch more than its others?
attach_code: true     # attach the source files that the plan uses to the report (settings files are never attached)

data: digits          # built in; or cifar10, or your own: {path: FOLDER}
seeds: 8              # one network for each of the seeds 0 to 7

models:
  small: {architecture: resnet8, train: {epochs: 8}}
  # To test one trained network instead, remove "seeds" and load it:
  # mine: {architecture: "my_nets.py:build", checkpoint: weights.pt}
  # With "looks: [250, 1000, 4000]" under "analysis", it is then scored on only as many images as the verdicts need.

conditions:           # interventions on the trained network; none of them changes its weights
  intact:       {}
  last_branch:  {ablate: mean, from: train, layers: [layer3.0.bn2]}   # other options: zero, resample
  other_branch: {like: last_branch}   # the matched control: another block's bn2, chosen at random for each seed and image
  eight:        {ablate: zero, layers: [layer3.0], channels: [0, 1, 2, 3, 4, 5, 6, 7]}
  other_eight:  {like: eight}
  each:         {ablate: mean, from: train, layers: ["layer*.bn2"], sweep: each_layer}

controls:             # checks that the experiment worked; if one fails, the hypotheses on its model are invalid
  learned: {measure: accuracy, predict: intact > 0.9}

hypotheses:
  last_matters_more:
    null: Ablating the last branch costs at most five points more than ablating another.
    alternative: It costs over five points more.
    measure: accuracy
    predict: last_branch < other_branch
    margin: 0.05      # the smallest effect that matters, as a fraction (five percentage points)
  channels_are_alike:
    null: The first eight channels of the last block matter more or less than eight others, by three points or more.
    alternative: They matter as much, to within three points.
    measure: accuracy
    predict: eight ~ other_eight
    margin: 0.03

show:                 # results that the report describes, but that decide no verdict
  damage: {measure: accuracy, terms: [intact - each]}
  shift:  {measure: divergence, terms: [each]}
