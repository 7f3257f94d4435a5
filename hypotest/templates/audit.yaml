# An audit of one unlearned checkpoint. Fill in the five lines marked FILL IN, then try "hypotest check PLAN".
# "hypotest run" locks the plan, then runs it. Paths are relative to this file's folder.
# There are no seeds, so the verdicts are about these two networks only, on images like the ones that are scored.
format: 1
title: How much of the forgetting survives recalibration?
attach_code: true     # attach the source files that the plan uses to the report (settings files are never attached)

data:
  name: cifar10       # FILL IN: the name of a standard data set, or replace this by path: FOLDER
  # FILL IN the values that the networks were trained with, or "none", and remove the # before them:
  # normalize: {mean: [0.4914, 0.4822, 0.4465], std: [0.2470, 0.2435, 0.2616]}

splits:
  forget: {of: train, classes: [0]}   # FILL IN: what was unlearned; or examples: [3, 17, ...], by position in train
  retain: {of: train, without: forget}
  others: {of: test}                  # for the control; if a whole class was unlearned, add except: [0]

models:               # architecture is a built-in one, timm:NAME, torchvision:NAME or "my_nets.py:build"
  original:  {architecture: &net resnet18, checkpoint: original.pt}   # FILL IN
  unlearned: {architecture: *net, checkpoint: unlearned.pt}           # FILL IN

conditions:           # none of these changes a weight
  stored:   {}
  recal:    {swap: {from: retain}}                # recalibration: re-estimate BatchNorm's statistics on the retained images
  attacker: {swap: {from: test, images: 10}}      # the same, but on only ten unlabelled images

measures:
  forgotten: {measure: accuracy, split: forget}
  general:   {measure: accuracy, split: others}

controls:             # checks that the experiment worked; if one fails, the hypotheses on its model are invalid
  loaded:   {model: original, measure: general, predict: stored > 0.5}
  harmless: {model: original, measure: general, predict: recal > stored - 0.03}
  intact:   {model: unlearned, measure: general, predict: recal > 0.5 * original.stored}

hypotheses:
  looks_forgotten:
    null: As saved, the unlearned network knows the forget set as well as the original.
    alternative: As saved, the unlearned network does worse on the forget set than the original.
    measure: forgotten
    predict: unlearned.stored < original.stored
  # Recalibration also changes the original network a little, so the next two hypotheses subtract that change.
  recalibration_recovers:
    null: Recalibration brings nothing of the forget set back.
    alternative: Recalibration brings some of the forget set back, with no weight changed.
    model: unlearned
    given: &forgot stored < original.stored - 0.01
    measure: forgotten
    predict: recal - stored > original.recal - original.stored
  most_survives:
    null: At most half of the forgetting survives recalibration.
    alternative: Over half of the forgetting survives recalibration.
    model: unlearned
    given: *forgot
    measure: forgotten
    predict: original.recal - recal > 0.5 * (original.stored - stored)

# Judge after this many images, and score no more once a hypothesis is decided. Remove it for the most precise estimates.
analysis: {looks: [250, 1000, 4000]}

show:                 # results that the report describes, but that decide no verdict
  Forgetting that survives recalibration:
    model: unlearned
    measure: forgotten
    terms: [original.recal - recal]
    share_of: original.stored - stored
  before and after: {model: [original, unlearned], measure: [forgotten, general], terms: [stored, recal, attacker], figure: models}
  drift: {model: [original, unlearned], measure: drift, terms: [recal]}
