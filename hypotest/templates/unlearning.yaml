# A preregistration. You can edit it until "hypotest run" locks it and runs it.
# The step counts and learning rates suit this small network on digits. For other data, try them with "hypotest run PLAN --pilot 3".
format: 1
title: Does unlearning forget, or only disturb BatchNorm's statistics?
attach_code: true     # attach the source files that the plan uses to the report (settings files are never attached)

data: digits
seeds: 10

splits:               # every method reads the splits named forget and retain
  forget:      {of: train, classes: [0]}     # or examples: [3, 17, ...], or a share of each class: part: [0, 0.1]
  retain:      {of: train, without: forget}
  forget_test: {of: test, classes: [0]}
  retain_test: {of: test, without: forget_test}

models:
  base:      {architecture: resnet8, train: {epochs: 8}}
  base_gn:   {architecture: resnet8, train: {epochs: 8}, norm: group}     # it has no running statistics
  retrained: {architecture: resnet8, train: {epochs: 8, split: retain}}   # it never saw the forget set
  # norm_mode says whether a method's passes update the running statistics (train) or leave them alone (eval).
  placebo:    {from: base, unlearn: &placebo {method: forward_only, steps: 30, norm_mode: train}}
  placebo_gn: {from: base_gn, unlearn: *placebo}
  un:
    from: base
    sweep:
      unlearn:        # gives un[ascent], un[ascent_ft], ...; for your own method, write {method: "mine.py:unlearn", norm_mode: eval}
        ascent:      {method: gradient_ascent, steps: 20, norm_mode: train}
        ascent_ft:   {method: gradient_ascent, steps: 20, norm_mode: train, repair_steps: 9}
        scrub:       {method: scrub, steps: 15, norm_mode: train}
        salun:       {method: salun, steps: 30, norm_mode: train}
        bad_teacher: {method: bad_teacher, steps: 20, norm_mode: eval}
        incompetent: {method: bad_teacher, steps: 20, norm_mode: train}
        noise:       {method: weight_noise, scale: 0.5, norm_mode: train, repair_steps: 20}
        ssd:         {method: ssd, norm_mode: eval, dampen: 1}   # as in its own paper
        pgu:         {method: projected_ascent, steps: 20, norm_mode: train}

conditions:           # none of these changes a weight
  stored:   {}
  recal:    {swap: {from: retain}}                # recalibration: re-estimate BatchNorm's statistics on the retained images
  attacker: {swap: {from: test, images: 10}}      # the same, but on only ten unlabelled images
  budget:   {swap: {from: test}, sweep: {swap.images: [2, 10, 50, 250]}}

measures:
  forgotten: {measure: accuracy, split: forget}
  retained:  {measure: accuracy, split: retain_test}
  probe:     {measure: probe, fit: train, per_class: 50, split: forget_test}
  member:    {measure: membership_auc, split: forget, others: forget_test, sweep: {score: [loss, entropy, gradient]}}

controls:             # a failure invalidates the hypotheses on that model and on all models derived from it
  learned:   {model: [base, base_gn], measure: retained, predict: stored > 0.8}
  harmless:  {model: base, measure: [forgotten, retained], predict: recal ~ stored, margin: 0.03}
  reference: {model: retrained, measure: forgotten, predict: recal < 0.05}

hypotheses:
  illusion:
    null: Recalibration brings back at most ten points of the forgotten class.
    alternative: Recalibration brings the forgotten class back, with no weight changed.
    sweep: {model: un}                # a verdict for each method
    given: retained(recal) > 0.7      # if a method destroys the network, only its own verdict is invalid
    measure: forgotten
    predict: recal > stored
    margin: 0.1
  placebo_forgets:
    null: Forward passes alone cannot make a class look forgotten.
    alternative: Forward passes alone make a class look forgotten, and recalibration undoes it.
    model: placebo
    measure: forgotten
    predict: [stored < base.stored, stored < recal]
    margin: 0.3
  placebo_needs_batchnorm:
    null: The placebo costs a BatchNorm network at most 30 points more than a GroupNorm one.
    alternative: The placebo costs a BatchNorm network far more than a GroupNorm one.
    measure: forgotten
    predict: base.stored - placebo.stored > base_gn.stored - placebo_gn.stored
    margin: 0.3
  ten_images:
    null: Ten unlabelled images recover at most half of what recalibration does.
    alternative: Ten unlabelled images recover over half of what recalibration does.
    model: un[salun]
    given: recal > stored + 0.1
    measure: forgotten
    predict: attacker - stored > 0.5 * (recal - stored)
  membership_unmoved:
    null: Recalibration moves some membership attack by 0.1 of AUC or more.
    alternative: Recalibration moves no membership attack by 0.1 of AUC.
    model: un[salun]
    measure: member
    predict: recal ~ stored
    margin: 0.1

show:                 # results that the report describes, but that decide no verdict
  before and after: {model: [base, retrained, placebo, un], measure: [forgotten, retained], terms: [stored, recal], figure: models}
  attacker's budget: {model: [placebo, "un[ascent]", "un[salun]", "un[incompetent]"], measure: forgotten, terms: [budget]}
  # Split the probe's gap to a retrained network into the part due to the stored statistics and the part due to the weights.
  probe's gap: {model: [placebo, un], measure: probe, terms: [stored - recal, recal - retrained.stored], figure: stacked}
  drift: {model: [base, placebo, "un[salun]", "un[bad_teacher]"], measure: drift, terms: [recal]}
