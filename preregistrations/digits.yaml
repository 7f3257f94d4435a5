# The study that "make demo" runs. It needs no download and takes about a minute on two cores.
format: 1
title: How a small BatchNorm network takes class-conditional statistics
about: >
  What happens to a classifier when its BatchNorm layers use the statistics of a single class? A small version of
  "Testing the 'Benign Running Statistics' Hypothesis" (github.com/alisaffarini/bn-calibration).

data: digits
seeds: [200, 201, 202, 203, 204, 205, 206, 207, 208, 209]   # the tests and the templates use those from 0 up

models:
  bn: {architecture: resnet8, train: {epochs: 8}}

conditions:
  global:   {}
  sham:     {swap: sham}
  same:     {swap: same_class}
  wrong:    {swap: wrong_class}
  random:   {swap: random_class}
  mean:     {swap: same_class, only: mean}
  variance: {swap: same_class, only: variance}
  layer:    {swap: same_class, sweep: each_layer}

controls:
  learned:       {measure: accuracy, predict: global > 0.9}
  sham_harmless: {measure: accuracy, predict: sham ~ global, margin: 0.03}

hypotheses:
  asymmetry:
    null: An image loses at most five points more under its own class's statistics than under another class's.
    alternative: An image's own class's statistics cost over five points more than another class's.
    measure: accuracy
    predict: same < wrong
    margin: 0.05
  ordering:
    null: A random other class's statistics are harmless, or as harmful as the own class's.
    alternative: A random other class's statistics do harm, but less than the own class's.
    measure: accuracy
    predict: same < random < global
  compounding:
    null: Swapping all layers at once costs no more than the single layers' costs add up to.
    alternative: Swapping all layers costs more than the sum over single layers.
    measure: accuracy
    predict: global - same > sum(global - layer)
  variance_matters_more:
    null: The swapped means cost at least as much accuracy as the swapped variances.
    alternative: Swapped variances cost more than swapped means, as reported for CIFAR-10.
    measure: accuracy
    predict: variance < mean

show:
  conditions: {measure: accuracy, terms: [global, sham, wrong, random, variance, mean, same]}
  layers:     {measure: accuracy, terms: global - layer}
