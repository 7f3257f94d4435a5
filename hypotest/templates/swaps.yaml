# A preregistration. Edit it freely until it is locked: "hypotest run" locks it, then runs it.
# After that, a change needs "hypotest amend --reason ...". Comments and layout are never a change.
format: 1
title: Do an image's own class statistics harm a BatchNorm network?
attach_code: true     # your source files that the plan uses go into the report; never settings files

data: digits          # built in; or cifar10, or your own images: {path: FOLDER}
seeds: 5              # one network for each of the seeds 0 to 4; each network is one observation

splits:               # train and test always exist
  tune: {of: test, part: [0, 0.5]}
  held: {of: test, part: [0.5, 1]}

models:
  small: {architecture: resnet8, train: {epochs: 8}}
  # To test one finished network instead, remove "seeds" and load it:
  # mine: {architecture: "my_nets.py:build", checkpoint: weights.pt}

conditions:           # done to the finished network or its images, never to its weights
  stored:   {}                      # the network as it is
  sham:     {swap: sham}            # statistics estimated anew from images of any class
  own:      {swap: same_class}      # each image gets the statistics of its own class
  other:    {swap: wrong_class}     # ... or of another class
  shuffled: {shuffle: images}       # the labels stay put, and the images are dealt out at random
  leak:     [shuffled, own]         # in this order: only the statistics can now tell the label
  # Swaps also take only: mean | variance, layers: [bn1, "layer3.*"], and sweep: each_layer.

measures:             # accuracy, confidence, nll and ece need no entry
  probe: {measure: probe, fit: tune, split: held}   # a linear classifier on the last features

controls:             # did the experiment itself work? A failure makes the verdicts invalid
  learned:       {measure: accuracy, predict: stored > 0.9}
  sham_harmless: {measure: accuracy, predict: sham ~ stored, margin: 0.03}
  probe_floor:   {measure: probe, predict: shuffled < 0.2}

hypotheses:
  own_class_hurts_more:
    null: Statistics of an image's own class cost at most five points more than another class's.
    alternative: They cost over five points more.
    measure: accuracy
    predict: own < other          # also chains (a < b < c), a ~ b, a != b, and sums (a - b > 2 * (a - c))
    margin: 0.05                  # the smallest effect that matters, as a fraction: five points
  label_leaks:                    # the label-leak control: keep it whenever you probe a swap that the label chooses
    null: On images unrelated to their labels, the swap adds at most five points to a probe.
    alternative: A probe can read the label from the swap itself.
    measure: probe
    predict: leak > shuffled
    margin: 0.05

show:                 # measured and drawn, never judged
  accuracies: {measure: accuracy, terms: [stored, sham, own, other]}
  probes:     {measure: probe, terms: [stored, own, shuffled, leak]}

# The verdicts are about new seeds and new images. To stop early, raise "seeds" to 20 and add looks: [5, 10, 20].
analysis: {alpha: 0.05, correction: holm, posterior: 0.95, examples: sampled, skew: auto}
