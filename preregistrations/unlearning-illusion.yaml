# The study of "The BatchNorm illusion in unlearning" (arXiv 2609.08901) at the paper's size, with the settings of its
# authors' code, and a placebo that it lacks. It needs a GPU, and has not been piloted or run. The training recipes and the
# ViT are our choices, and the noise has the milder of the authors' two scales.
format: 1
title: Is forgetting an artefact of BatchNorm's running statistics? The whole study
about: >
  Tests "The BatchNorm illusion in unlearning" (arXiv 2609.08901), which reports that a forgotten class comes back once
  BatchNorm's running statistics are estimated again.
attach_code: true

data: cifar10
seeds: 12
analysis: {looks: [6, 9, 12]}

splits:
  forget:      {of: train, classes: [0]}
  retain:      {of: train, without: forget}
  scattered:   {of: train, part: [0, 0.1]}      # a forget set of the same size, drawn across all classes
  others:      {of: train, without: scattered}
  forget_test: {of: test, classes: [0]}
  retain_test: {of: test, without: forget_test}

models:
  base:      &resnet {architecture: resnet18, train: &sgd {epochs: 50, lr: 0.1, augment: crop_flip, precision: mixed}}
  retrained: {<<: *resnet, train: {<<: *sgd, split: retain}}
  base_gn:   {<<: *resnet, norm: group}
  vit:
    architecture: "vit.py:VisionTransformer"
    options: {width: 192, depth: 6, heads: 3, patch: 4}
    train: {epochs: 100, optimizer: adamw, lr: 0.001, weight_decay: 0.05, warmup: 5, augment: crop_flip, precision: mixed}
  placebo: {from: base, unlearn: &placebo {method: forward_only, steps: 200, norm_mode: train, augment: crop_flip}}
  un:
    from: base
    sweep: &methods
      unlearn:        # the keys that are left out have the authors' values by default
        ascent:       {<<: *placebo, method: gradient_ascent, steps: 500}
        ascent_ft:    {<<: *placebo, method: gradient_ascent, repair_steps: 176}   # one epoch of retain
        scrub:        {<<: *placebo, method: scrub, steps: 500}
        salun:        &salun {<<: *placebo, method: salun}
        bad_teacher:  &teacher {<<: *placebo, method: bad_teacher, steps: 500, norm_mode: eval}
        incompetent:  {<<: *teacher, norm_mode: train}
        noise:        {method: weight_noise, scale: 0.5, norm_mode: train, augment: crop_flip, repair_steps: 100}
        ssd:          {method: ssd, norm_mode: train, augment: crop_flip}
        pgu:          {<<: *placebo, method: projected_ascent}
        relabel:      &relabel {<<: *placebo, method: random_labels, steps: 500}
        relabel_eval: {<<: *relabel, norm_mode: eval}
  mixed:    {from: base, unlearn: *salun, sweep: {unlearn.retain_share: [0.25, 0.5, 0.75, 0.9]}}
  mixed_teacher: {from: base, unlearn: *teacher, sweep: {unlearn.retain_share: [0.25, 0.5, 0.75, 0.9]}}
  spread:   {from: base, unlearn: {<<: *salun, forget: scattered, retain: others}}
  vit_placebo: {from: vit, unlearn: *placebo}
  vit_salun:   {from: vit, unlearn: *salun}
  un_gn: {from: base_gn, sweep: *methods}

conditions:
  stored:       {}
  recal:        {swap: {from: retain, augment: crop_flip}}
  recal_others: {swap: {from: others}}
  attacker:     {swap: {from: test, images: 10}}
  outsider:     {swap: {from: test, images: 1000, data: cifar100}}
  budget:       {swap: {from: test}, sweep: {swap.images: [10, 30, 100, 300, 1000, 3000, 9000]}}

measures:
  forgotten: {measure: accuracy, split: forget}
  scattered: {measure: accuracy, split: scattered}
  retained:  {measure: accuracy, split: retain_test}
  probe:     &probe {measure: probe, fit: train, per_class: 50, split: forget_test}
  centre:    {<<: *probe, classifier: nearest_centre}
  relearned: {measure: relearning, fit: forget, split: forget_test, augment: crop_flip}
  auc: {measure: membership_auc, split: forget, others: forget_test, sweep: &scores {score: [loss, confidence, entropy, gradient]}}
  tpr: {measure: membership_tpr, split: forget, others: forget_test, sweep: *scores}

controls:
  learned:     {model: base, measure: forgotten, predict: stored > 0.9}
  learned_vit: {model: vit, measure: forgotten, predict: stored > 0.7}
  harmless:    {model: base, measure: retained, predict: recal ~ stored, margin: 0.05}
  reference:   {model: retrained, measure: forgotten, predict: recal < 0.02}
  no_statistics: {model: [vit_salun, un_gn], measure: forgotten, predict: recal ~ stored, margin: 0.0001}

hypotheses:
  illusion:
    null: Recalibration gives the forgotten class at most five points more than it does in the original network.
    alternative: Recalibration brings the forgotten class back, with no weight changed.
    sweep: {model: un}                  # the paper finds it for all but ascent + fine-tuning and SCRUB
    given: retained(recal) > 0.3
    measure: forgotten
    predict: recal - stored > base.recal - base.stored
    margin: 0.05
  placebo_needs_batchnorm:
    null: Forward passes alone cost a BatchNorm network at most 30 points more than a ViT.
    alternative: Forward passes alone make a class look forgotten in a BatchNorm network, and not in a ViT.
    measure: forgotten
    predict: base.stored - placebo.stored > vit.stored - vit_placebo.stored
    margin: 0.3
  norm_mode_matters:
    null: After random relabelling, no more comes back under train mode than under eval mode.
    alternative: After random relabelling, more comes back if the norm layers were in train mode.
    measure: forgotten
    predict: un[relabel].recal - un[relabel].stored > un[relabel_eval].recal - un[relabel_eval].stored
  retained_images_dilute_salun:
    null: Retained images in SalUn's batches do not lessen what comes back.
    alternative: Less comes back where nine tenths of SalUn's batches are retained images.
    measure: forgotten
    predict: mixed[0.9].recal - mixed[0.9].stored < un[salun].recal - un[salun].stored
  retained_images_dilute_teacher:
    null: Retained images in the bad teacher's batches do not lessen what comes back.
    alternative: Less comes back where nine tenths of the bad teacher's batches are retained images.
    measure: forgotten
    predict: mixed_teacher[0.9].recal - mixed_teacher[0.9].stored < un[bad_teacher].recal - un[bad_teacher].stored
  needs_a_class:
    null: On a forget set drawn across classes, recalibration moves accuracy by five points or more.
    alternative: On a forget set drawn across classes, recalibration changes little.
    model: spread
    measure: scattered
    predict: recal_others ~ stored
    margin: 0.05
  ten_images:
    null: Ten unlabelled images recover at most half of what recalibration does.
    alternative: Ten unlabelled images recover over half of what recalibration does.
    sweep: &attacked {model: ["un[salun]", "un[bad_teacher]"]}
    given: recal > stored + 0.1
    measure: forgotten
    predict: attacker - stored > 0.5 * (recal - stored)
  probes_are_biased:
    null: Under some method, the stored statistics hide nothing from this probe.
    alternative: The stored statistics make this probe understate what remains.
    model: &probed ["un[salun]", "un[bad_teacher]", "un[pgu]"]
    sweep: {measure: [probe, centre]}
    predict: stored < recal
  weights_remember:
    null: Under some method, the class is no more readable than in a retrained network.
    alternative: After recalibration, the class is more readable than in a retrained network.
    model: *probed
    measure: [probe, centre]
    predict: recal > retrained.stored
  relearns_sooner:
    null: Under some method, the class is relearned no sooner than by a retrained network.
    alternative: An unlearned network relearns the class sooner than a retrained one.
    model: *probed
    measure: relearned
    predict: stored > retrained.stored
  other_images:
    null: Images of another data set recover at most half of what recalibration does.
    alternative: Images of another data set recover over half of what recalibration does.
    sweep: *attacked
    given: recal > stored + 0.1
    measure: forgotten
    predict: outsider - stored > 0.5 * (recal - stored)
  membership_unmoved:
    null: Recalibration moves some membership attack by 0.05 or more.
    alternative: Recalibration moves no membership attack by 0.05, in AUC or in the true-positive rate.
    model: *probed
    measure: [auc, tpr]
    predict: recal ~ stored
    margin: 0.05

show:
  before and after: {model: [base, retrained, placebo, un], measure: [forgotten, retained], terms: [stored, recal], figure: models}
  retained share: {model: ["un[salun]", mixed, "un[bad_teacher]", mixed_teacher], measure: forgotten, terms: [stored, recal], figure: models}
  probe's gap: {model: *probed, measure: [probe, centre], terms: [stored - recal, recal - retrained.stored], figure: stacked}
  attacker's budget: {model: [placebo, "un[salun]", "un[bad_teacher]", "un[noise]"], measure: forgotten, terms: [budget]}
  membership: {model: un, measure: [auc, tpr], terms: [recal - stored]}
  drift: {model: [base, placebo, un], measure: drift, terms: [recal]}
