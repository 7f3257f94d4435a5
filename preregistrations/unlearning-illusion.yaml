# The study of "The BatchNorm illusion in unlearning" (arXiv 2609.08901) at the paper's size, from a summary of it, with
# a placebo that it lacks. Its 15 trained and 100 derived networks need a GPU, and it has not been run or piloted. The
# summary gives no training recipe, batch size or noise scale; those are our choices.
format: 1
title: Is forgetting an artefact of BatchNorm's running statistics? The whole study

data: cifar10
seeds: [42, 43, 44, 45, 46]

splits:
  forget:      {of: train, classes: [0]}
  retain:      {of: train, without: forget}
  forget_test: {of: test, classes: [0]}
  retain_test: {of: test, without: forget_test}

models:
  base:      {architecture: resnet18, train: &sgd {epochs: 50, lr: 0.1, augment: crop_flip, precision: mixed}}
  base_gn:   {architecture: resnet18, train: *sgd, norm: group}
  retrained: {architecture: resnet18, train: {<<: *sgd, split: retain}}
  placebo:    {from: base, unlearn: &placebo {method: forward_only, steps: 200, norm_mode: train}}
  placebo_gn: {from: base_gn, unlearn: *placebo}
  un:
    from: base
    sweep: &methods
      unlearn:
        ascent:      {method: gradient_ascent, steps: 500, norm_mode: train}
        ascent_ft:   {method: gradient_ascent, steps: 200, norm_mode: train, repair_steps: 351}   # one epoch of retain
        scrub:       {method: scrub, steps: 500, norm_mode: train}
        salun:       {method: salun, steps: 200, norm_mode: train}
        bad_teacher: {method: bad_teacher, steps: 500, norm_mode: eval}
        incompetent: {method: bad_teacher, steps: 500, norm_mode: train}
        noise:       {method: weight_noise, scale: 0.5, norm_mode: train, repair_steps: 100}
        ssd:         {method: ssd, norm_mode: train}
        pgu:         {method: projected_ascent, steps: 200, norm_mode: train}
  un_gn: {from: base_gn, sweep: *methods}

conditions:
  stored:   {}
  recal:    {swap: {from: retain}}
  attacker: {swap: {from: test, images: 10}}
  outsider: {swap: {from: test, images: 1000, data: cifar100}}
  budget:   {swap: {from: test}, sweep: {swap.images: [10, 30, 100, 300, 1000, 3000, 9000]}}

measures:
  forgotten: {measure: accuracy, split: forget_test}
  retained:  {measure: accuracy, split: retain_test}
  probe:     {measure: probe, fit: train, per_class: 50, split: forget_test}
  auc: {measure: membership_auc, split: forget, others: forget_test, sweep: &scores {score: [loss, confidence, entropy, gradient]}}
  tpr: {measure: membership_tpr, split: forget, others: forget_test, sweep: *scores}

controls:
  learned:   {model: [base, base_gn], measure: forgotten, predict: stored > 0.8}
  harmless:  {model: base, measure: [forgotten, retained], predict: recal ~ stored, margin: 0.03}
  reference: {model: retrained, measure: forgotten, predict: recal < 0.02}
  groupnorm: {model: un_gn, measure: forgotten, predict: recal ~ stored, margin: 0.0001}

hypotheses:
  illusion:
    null: Recalibration brings back at most ten points of the forgotten class.
    alternative: Recalibration brings the forgotten class back, with no weight changed.
    sweep: {model: un}                  # the paper finds it for all but ascent + fine-tuning and SCRUB
    given: retained(recal) > 0.7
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
    sweep: &attacked {model: ["un[salun]", "un[bad_teacher]", "un[noise]"]}
    given: recal > stored + 0.1
    measure: forgotten
    predict: attacker - stored > 0.5 * (recal - stored)
  other_images:
    null: Images of another data set recover at most half of what recalibration does.
    alternative: Images of another data set recover over half of what recalibration does.
    sweep: *attacked
    given: recal > stored + 0.1
    measure: forgotten
    predict: outsider - stored > 0.5 * (recal - stored)
  probe_is_biased:
    null: Under some method, the stored statistics hide nothing from a probe.
    alternative: The stored statistics make a probe understate what remains.
    model: &probed ["un[salun]", "un[ssd]", "un[pgu]"]
    measure: probe
    predict: stored < recal
  weights_remember:
    null: Under some method, the class is no more readable than in a retrained network.
    alternative: After recalibration, the class is more readable than in a retrained network.
    model: *probed
    measure: probe
    predict: recal > retrained.stored
  membership_unmoved:
    null: Recalibration moves some membership attack by 0.05 or more.
    alternative: Recalibration moves no membership attack by 0.05, in AUC or in the true-positive rate.
    model: *probed
    measure: [auc, tpr]
    predict: recal ~ stored
    margin: 0.05

show:
  before and after: {model: [base, retrained, placebo, un], measure: [forgotten, retained], terms: [stored, recal], figure: models}
  attacker's budget: {model: [placebo, "un[salun]", "un[bad_teacher]", "un[noise]"], measure: forgotten, terms: [budget]}
  probe's gap: {model: [placebo, un], measure: probe, terms: [stored - recal, recal - retrained.stored], figure: stacked}
  membership: {model: un, measure: [auc, tpr], terms: [recal - stored]}
  drift: {model: [base, placebo, un], measure: drift, terms: [recal]}
