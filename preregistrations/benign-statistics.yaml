# The class-conditional substitution study of "Testing the 'Benign Running Statistics' Hypothesis" at the paper's size,
# with two controls that the paper lacks: a sham swap, and a probe on shuffled images. It needs a GPU, and
# it has not been run or piloted; the controls' thresholds are set below the published accuracies.
# benign-statistics-cpu.yaml is the same study for a CPU.
format: 1
title: Are BatchNorm's running statistics benign? The whole study
about: >
  Tests the claims of "Testing the 'Benign Running Statistics' Hypothesis" (github.com/alisaffarini/bn-calibration), which
  replaces a network's BatchNorm running statistics with those of a single class.

data: cifar10
seeds: 12
analysis: {looks: [6, 9, 12]}

splits:
  tune:   {of: test, part: [0, 0.2]}    # 2,000 images for the temperature
  held:   {of: test, part: [0.2, 1]}
  first:  {of: test, part: [0, 0.8]}    # the probe's 80/20 split
  last:   {of: test, part: [0.8, 1]}
  train0: {of: train, classes: [0]}

models:
  resnet:
    architecture: small_resnet
    train: &sgd {epochs: 20, lr: 0.1, momentum: 0.9, weight_decay: 0.0005, schedule: cosine, batch: 128, augment: crop_flip}
  vgg:  {architecture: vgg11, train: *sgd}
  cnn:  {architecture: simple_cnn, train: *sgd}
  wide: {architecture: wide_resnet, train: *sgd}
  gn:   {architecture: small_resnet, train: *sgd, norm: group}
  c100: {architecture: small_resnet, train: *sgd, data: cifar100}
  tiny: {architecture: small_resnet64, train: *sgd, data: tiny_imagenet}

conditions:
  global:   {}
  sham:     {swap: sham}
  same:     {swap: same_class}
  wrong:    {swap: wrong_class}
  random:   {swap: random_class}
  sham_ema: {swap: sham, estimator: ema}
  same_ema: {swap: same_class, estimator: ema}
  wrong_ema: {swap: wrong_class, estimator: ema}
  mu:       {swap: same_class, only: mean}
  var:      {swap: same_class, only: variance}
  layer:    {swap: same_class, sweep: each_layer}
  shallow:  {swap: same_class, sweep: first_layers}
  deep:     {swap: same_class, sweep: last_layers}
  blend:    {swap: same_class, sweep: {blend: [0, 0.2, 0.4, 0.6, 0.8, 1]}}
  class0:   {swap: {from: train0}}      # every image gets class 0's statistics, so no label is consulted
  shuffled: {shuffle: images}           # labels stay put, images are dealt out at random
  scaled:   {temperature: {from: tune}}
  same_shuffled: [shuffled, same]
  same_scaled:   [same, scaled]

measures:
  probe:  {measure: probe, fit: first, split: last}
  probe0: {measure: probe, fit: first, split: last, class: 0}
  ece:    {measure: ece, bins: 15, split: held}
  offset: {measure: class_offset, layer: bn1, split: train}

controls:
  trained:      {model: [resnet, vgg, cnn, wide, gn], measure: accuracy, predict: global > 0.75}
  trained_many: {model: [c100, tiny], measure: accuracy, predict: global > 0.5}
  identity:     {model: resnet, measure: offset, predict: same < 0.001}   # exact at the first layer only
  groupnorm:    {model: gn, measure: accuracy, predict: same ~ global, margin: 0.0001}
  temperature:  {model: resnet, measure: accuracy, predict: same_scaled ~ same, margin: 0.0001}
  probe_floor:  {model: [resnet, vgg, cnn, wide], measure: probe, predict: shuffled < 0.15}

hypotheses:
  asymmetry:
    null: An image's own class's statistics cost at most five points more than another class's.
    alternative: The own class's statistics cost over five points more.
    sweep: {model: [resnet, vgg, cnn, wide, c100, tiny]}
    given: sham > global - 0.03         # estimating the statistics anew must do no harm in itself
    measure: accuracy
    predict: same < wrong
    margin: 0.05
  ordering:
    null: In some architecture a random other class is not between the extremes.
    alternative: A random other class's statistics lie between the own class's and the stored ones, in all four.
    model: &four [resnet, vgg, cnn, wide]
    measure: accuracy
    predict: same < random < global
  estimator_artefact:
    null: With 500 images a class, the paper's moving average costs a class-blind sample at most five points.
    alternative: With few images a class, the paper's moving average harms the network even on a class-blind sample.
    model: [c100, tiny]
    measure: accuracy
    predict: sham_ema < sham
    margin: 0.05
  probe_survives:
    null: Under the swap, a refitted probe reads the class in at most 95% of the images.
    alternative: Under the swap, a refitted probe still reads the class.
    sweep: {model: [resnet, vgg, wide]}   # the paper reports 54.7% for its SimpleCNN
    measure: probe
    predict: same > 0.95
  probe_leaks:
    null: When images are unrelated to labels, the swap adds at most ten points to the probe.
    alternative: The probe reads which statistics the label selected, even when images are unrelated to labels.
    model: *four
    measure: probe
    predict: same_shuffled > shuffled
    margin: 0.1
  features_survive:
    null: Without the leak, class 0's own statistics cost its probe ten points or more.
    alternative: Class 0 stays readable under its own statistics when every image gets them, so that no label leaks.
    model: resnet
    measure: probe0
    predict: class0 > global - 0.1
  calibration:
    null: One temperature lowers the calibration error after the swap by at most 0.05.
    alternative: One temperature repairs much of the calibration after the swap, though it cannot repair accuracy.
    model: resnet
    measure: ece
    predict: same_scaled < same
    margin: 0.05
  compounding:
    null: Swapping every layer costs at most twice the sum of the single layers' costs.
    alternative: Swapping every layer costs more than twice the sum of the single layers' costs.
    model: resnet
    measure: accuracy
    predict: global - same > 2 * sum(global - layer)
  variance_matters_more:
    null: Swapped means do at least as much harm as swapped variances.
    alternative: Swapped variances do more harm than swapped means.
    model: resnet
    measure: accuracy
    predict: var < mu
  interaction:
    null: The harms of swapped means and variances at most add up.
    alternative: Together, swapped means and variances do more harm than their sum.
    model: resnet
    measure: accuracy
    predict: global - same > (global - mu) + (global - var)
  dose_response:
    null: Accuracy does not rise steadily with the weight on the stored statistics.
    alternative: Accuracy rises steadily with the weight on the stored statistics.
    model: resnet
    measure: accuracy
    predict: blend[0] < blend[0.4] < blend[0.6] < blend[1]
  probe_dips:
    null: The probe at blend 0.6 is no worse than at one of the ends.
    alternative: The probe is worse at blend 0.6 than at both ends.
    model: resnet
    measure: probe
    predict: ["blend[0.6] < blend[0]", "blend[0.6] < blend[1]"]
  translation:
    null: Another class's statistics centre a class at the first layer nearly as well as its own.
    alternative: At the first layer a class's own statistics centre it, and another class's only move it.
    model: resnet
    measure: offset
    predict: wrong > same
    margin: 0.05

show:
  accuracies:  {model: [resnet, vgg, cnn, wide, c100, tiny], measure: accuracy, terms: [global, sham, same, wrong, random]}
  estimators:  {model: [resnet, c100, tiny], measure: accuracy, terms: [sham_ema, same_ema, wrong_ema]}
  probes:      {model: *four, measure: probe, terms: [global, same, shuffled, same_shuffled]}
  layers:      {model: resnet, measure: accuracy, terms: [global - layer, shallow, deep]}
  blend:       {model: resnet, measure: [accuracy, probe], terms: [blend]}
  calibration: {model: resnet, measure: ece, terms: [global, same, same_scaled]}
  certainty:   {model: resnet, measure: [confidence, nll], terms: [global, same, wrong]}
  classes:     {model: resnet, measure: accuracy, terms: [global, same, wrong], by: class}
