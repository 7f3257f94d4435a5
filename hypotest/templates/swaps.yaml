# A preregistration. You can edit it until "hypotest run" locks it and runs it.
# After that, a change needs "hypotest amend --reason ...". Comments and layout can always be edited.
format: 1
title: Do an image's own class statistics harm a BatchNorm network?
attach_code: true     # attach the source files that the plan uses to the report (settings files are never attached)

data: digits          # built in; or cifar10, or your own images: {path: FOLDER}
seeds: 5              # one network for each of the seeds 0 to 4; each network is one observation

splits:               # train and test always exist
  tune: {of: test, part: [0, 0.5]}
  held: {of: test, part: [0.5, 1]}

models:
  small: {architecture: resnet8, train: {epochs: 8}}
  # To test one trained network instead, remove "seeds" and load it:
  # mine: {architecture: "my_nets.py:build", checkpoint: weights.pt}
  # With "looks: [250, 1000, 4000]" under "analysis", it is then scored on only as many images as the verdicts need.

conditions:           # interventions on the trained network or its images; none of them changes its weights
  stored:   {}                      # the network as it is
  sham:     {swap: sham}            # a control: statistics re-estimated on images of all classes
  own:      {swap: same_class}      # each image gets the statistics of its own class
  other:    {swap: wrong_class}     # each image gets the statistics of another class
  shuffled: {shuffle: images}       # shuffle the images, so that they no longer match their labels
  leak:     [shuffled, own]         # shuffle, then swap, so that only the statistics can reveal the label
  # Other options of a swap are "only: mean", "only: variance", layers: [bn1, "layer3.*"] and "sweep: each_layer".

measures:             # accuracy, confidence, nll and ece can be used without declaring them
  probe: {measure: probe, fit: tune, split: held}   # a linear classifier on the last features

controls:             # checks that the experiment worked; if one fails, the hypotheses on its model are invalid
  learned:       {measure: accuracy, predict: stored > 0.9}
  sham_harmless: {measure: accuracy, predict: sham ~ stored, margin: 0.03}
  probe_floor:   {measure: probe, predict: shuffled < 0.2}

hypotheses:
  own_class_hurts_more:
    null: Statistics of an image's own class cost at most five points more than another class's.
    alternative: They cost over five points more.
    measure: accuracy
    predict: own < other          # other forms: a < b < c, a ~ b (equivalence), a != b, a - b > 2 * (a - c)
    margin: 0.05                  # the smallest effect that matters, as a fraction (five percentage points)
  label_leaks:                    # keep this test whenever you probe a swap that depends on the label
    null: On images unrelated to their labels, the swap adds at most five points to a probe.
    alternative: A probe can read the label from the swap itself.
    measure: probe
    predict: leak > shuffled
    margin: 0.05

show:                 # results that the report describes, but that decide no verdict
  accuracies: {measure: accuracy, terms: [stored, sham, own, other]}
  probes:     {measure: probe, terms: [stored, own, shuffled, leak]}

# The verdicts are about new seeds and new images. To stop early, raise "seeds" to 20 and add looks: [5, 10, 20].
analysis: {alpha: 0.05, correction: holm, posterior: 0.95, examples: sampled, skew: auto}
