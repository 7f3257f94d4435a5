# The claims of "Testing the 'Benign Running Statistics' Hypothesis" that benign-statistics-cpu.yaml refuted on small
# networks, tested on Yerlan Idelbayev's CIFAR-10 ResNets (github.com/akamaster/pytorch_resnet_cifar10), which reach 92
# to 93%. Each is one checkpoint, so a verdict is about that network on new images, and there is no other seed to pilot on.
#
# DATA names a folder with cifar10/, and CHECKPOINTS one with the three files; docs/explanation/replications.md says what they hold.
format: 1
title: Are BatchNorm's running statistics benign in accurate, public ResNets?
about: >
  Tests the claims of "Testing the 'Benign Running Statistics' Hypothesis" (github.com/alisaffarini/bn-calibration), which
  replaces a network's BatchNorm running statistics with those of a single class.
known: >
  The ResNet-20's accuracy was known under the stored (0.917), own (0.16), wrong (0.87) and random (0.84) statistics,
  under swapped means (0.79) and variances (0.42), and under three single layers; benchmarks had run its other layers.
  So its asymmetry, variance_matters_more and interaction are no predictions. On a JPEG copy of the images, a probe had
  scored 0.16 under the swap, and 0.72 on shuffled images. Of the other two networks, only the published accuracies were known.

data:
  name: CIFAR-10
  path: "${DATA}/cifar10"
  normalize: {mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}

splits:
  tune: {of: test, part: [0, 0.8]}        # the paper's division for its probe
  held: {of: test, part: [0.8, 1]}
  half: {of: test, part: [0, 0.5]}        # one class needs more images to score
  other_half: {of: test, part: [0.5, 1]}
  train0: {of: train, classes: [0]}

models:
  resnet20: {architecture: resnet20, checkpoint: "${CHECKPOINTS}/resnet20-12fca82f.th"}
  resnet32: {architecture: resnet32, checkpoint: "${CHECKPOINTS}/resnet32-d509ac18.th"}
  resnet56: {architecture: resnet56, checkpoint: "${CHECKPOINTS}/resnet56-4bfd9763.th"}

conditions:
  global:   {}
  sham:     {swap: sham}
  same:     {swap: same_class}
  wrong:    {swap: wrong_class}
  random:   {swap: random_class}
  mu:       {swap: same_class, only: mean}
  var:      {swap: same_class, only: variance}
  layer:    {swap: same_class, sweep: each_layer}
  blend:    {swap: same_class, sweep: {blend: [0, 0.2, 0.4, 0.6, 0.8, 1]}}
  shuffled: {shuffle: images}             # labels stay put, images are dealt out at random
  same_shuffled: [shuffled, same]
  class0:   {swap: {from: train0}}        # every image gets class 0's statistics, so no label is consulted

measures:
  probe:  {measure: probe, fit: tune, split: held}
  probe0: {measure: probe, fit: half, split: other_half, class: 0}

controls:
  loaded:      {model: &all [resnet20, resnet32, resnet56], measure: accuracy, predict: global > 0.91}
  sham:        {model: *all, measure: accuracy, predict: sham ~ global, margin: 0.05}
  probe_floor: {model: *all, measure: probe, predict: shuffled < 0.15}

hypotheses:
  asymmetry:
    null: An image's own class's statistics cost at most five points more than another class's.
    alternative: The own class's statistics cost over five points more than another class's.
    sweep: &each {model: *all}
    measure: accuracy
    predict: same < wrong
    margin: 0.05
  probe_survives:
    null: Under the swap, a refitted probe reads the class in at most 95% of the images.
    alternative: Under the swap, a refitted probe still reads the class.
    sweep: *each
    measure: probe
    predict: same > 0.95
  probe_leaks:
    null: When images are unrelated to labels, the swap adds at most ten points to the probe.
    alternative: The probe reads which statistics the label selected, even when images are unrelated to labels.
    sweep: *each
    measure: probe
    predict: same_shuffled > shuffled
    margin: 0.1
  features_survive:
    null: Without the leak, class 0's own statistics cost its probe ten points or more.
    alternative: Class 0 stays readable under its own statistics when every image gets them, so that no label leaks.
    sweep: *each
    measure: probe0
    predict: class0 > global - 0.1
  compounding:
    null: Swapping every layer costs at most twice the sum of the single layers' costs.
    alternative: Swapping every layer costs more than twice the sum of the single layers' costs.
    sweep: *each
    measure: accuracy
    predict: global - same > 2 * sum(global - layer)
  superadditive:
    null: Swapping every layer costs at most the sum of the single layers' costs.
    alternative: Swapping every layer costs more than the sum of the single layers' costs.
    sweep: *each
    measure: accuracy
    predict: global - same > sum(global - layer)
  variance_matters_more:
    null: Swapped means do at least as much harm as swapped variances.
    alternative: Swapped variances do more harm than swapped means.
    sweep: *each
    measure: accuracy
    predict: var < mu
  interaction:
    null: The harms of swapped means and variances at most add up.
    alternative: Together, swapped means and variances do more harm than their sum.
    sweep: *each
    measure: accuracy
    predict: global - same > (global - mu) + (global - var)
  probe_dips:
    null: The probe at blend 0.6 is no worse than at one of the ends.
    alternative: The probe is worse at blend 0.6 than at both ends.
    sweep: *each
    measure: probe
    predict: ["blend[0.6] < blend[0]", "blend[0.6] < blend[1]"]

show:
  accuracies: {model: *all, measure: accuracy, terms: [global, sham, same, wrong, random, mu, var]}
  probes:     {model: *all, measure: probe, terms: [global, same, shuffled, same_shuffled]}
  layers:     {model: *all, measure: accuracy, terms: [global - layer]}
  blend:      {model: *all, measure: [accuracy, probe], terms: [blend]}
