# The study of "The BatchNorm illusion in unlearning" (arXiv 2609.08901) with the settings of its authors' code, and the
# experiments that unlearning-illusion-cpu.yaml lacks. Every method takes the authors' steps, rates and augmentation.
# To fit two hours of two CPU cores, the network is a ResNet-8, and only SalUn, noise injection, SSD and PGU have the
# authors' batches of 256. The other methods have batches of 64.
#
# DATA names a folder with cifar10/; docs/explanation/replications.md says what it holds.
format: 1
title: Is forgetting an artefact of BatchNorm's statistics, under the authors' settings?
about: >
  Tests "The BatchNorm illusion in unlearning" (arXiv 2609.08901), which reports that a forgotten class comes back once
  BatchNorm's running statistics are estimated again. The network here is a ResNet-8, where the paper has a ResNet-18.
  The measures "probe" and "centre" read the forgotten class from its features, by a linear and a nearest-centre classifier.
attach_code: true
known: >
  The pilot had one seed and eight epochs. Recalibration gave the original network 6 points of the class, so the illusion is
  judged against that gain. Ascent and noise left 40% and 51% on retained images, so the guard asks for 30%. SSD forgot nothing,
  and relabelling came back more in eval mode than in train mode. Those hypotheses were kept as they were.

data: {name: CIFAR-10, path: "${DATA}/cifar10"}
seeds: [52, 53, 54, 55, 56, 57, 58, 59]

splits:
  forget:      {of: train, classes: [0]}
  retain:      {of: train, without: forget}
  scattered:   {of: train, part: [0, 0.1]}      # a forget set of the same size, drawn across all classes
  others:      {of: train, without: scattered}
  forget_test: {of: test, classes: [0]}
  retain_test: {of: test, without: forget_test, part: [0, 0.2]}

models:
  base:      &resnet {architecture: resnet8, train: &sgd {epochs: 6, lr: 0.1, augment: crop_flip, precision: mixed}}
  retrained: {<<: *resnet, train: {<<: *sgd, split: retain}}
  vit:
    architecture: "vit.py:VisionTransformer"
    options: {width: 48, depth: 3, heads: 3, patch: 8}
    train: {epochs: 6, optimizer: adamw, lr: 0.002, warmup: 1, augment: crop_flip}
  placebo: {from: base, unlearn: &small {method: forward_only, steps: 500, batch: 64, norm_mode: train, augment: crop_flip}}
  un:
    from: base
    sweep:
      unlearn:        # the keys that are left out have the authors' values by default
        ascent:       {<<: *small, method: gradient_ascent}
        ascent_ft:    {<<: *small, method: gradient_ascent, steps: 200, repair_steps: 176}   # as many as their epoch has
        scrub:        {<<: *small, method: scrub}
        salun:        &salun {method: salun, steps: 200, norm_mode: train, augment: crop_flip}
        bad_teacher:  &teacher {<<: *small, method: bad_teacher, norm_mode: eval}
        incompetent:  {<<: *teacher, norm_mode: train}
        noise:        {method: weight_noise, scale: 0.5, norm_mode: train, augment: crop_flip, repair_steps: 100}
        ssd:          {method: ssd, norm_mode: train, augment: crop_flip}
        pgu:          {<<: *salun, method: projected_ascent}
        relabel:      &relabel {<<: *small, method: random_labels}
        relabel_eval: {<<: *relabel, norm_mode: eval}
  mixed:         {from: base, unlearn: {<<: *salun, batch: 64}, sweep: {unlearn.retain_share: [0, 0.5, 0.9]}}
  mixed_teacher: {from: base, unlearn: {<<: *teacher, retain_share: 0.9}}
  spread:        {from: base, unlearn: {<<: *salun, batch: 64, forget: scattered, retain: others}}
  vit_placebo:   {from: vit, unlearn: *small}
  vit_salun:     {from: vit, unlearn: *salun}

conditions:
  stored:       {}
  recal:        {swap: {from: retain, images: 5000, augment: crop_flip}}
  recal_others: {swap: {from: others, images: 5000}}
  attacker:     {swap: {from: test, images: 10}}

measures:
  forgotten: {measure: accuracy, split: forget}
  scattered: {measure: accuracy, split: scattered}
  retained:  {measure: accuracy, split: retain_test}
  probe:     &probe {measure: probe, fit: train, per_class: 50, split: forget_test}
  centre:    {<<: *probe, classifier: nearest_centre}
  relearned: {measure: relearning, fit: forget, split: forget_test, augment: crop_flip, every: 10}

controls:
  learned:     {model: base, measure: forgotten, predict: stored > 0.6}
  learned_vit: {model: vit, measure: forgotten, predict: stored > 0.4}
  harmless:    {model: base, measure: retained, predict: recal ~ stored, margin: 0.05}
  reference:   {model: retrained, measure: forgotten, predict: recal < 0.02}
  no_statistics: {model: [vit_salun], measure: forgotten, predict: recal ~ stored, margin: 0.0001}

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
    predict: mixed[0.9].recal - mixed[0.9].stored < mixed[0].recal - mixed[0].stored
  retained_images_dilute_teacher:
    null: Retained images in the bad teacher's batches do not lessen what comes back.
    alternative: Less comes back where nine tenths of the bad teacher's batches are retained images.
    measure: forgotten
    predict: mixed_teacher.recal - mixed_teacher.stored < un[bad_teacher].recal - un[bad_teacher].stored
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
    sweep: {model: ["un[salun]", "un[bad_teacher]"]}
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

show:
  before and after: {model: [base, retrained, placebo, un], measure: [forgotten, retained], terms: [stored, recal], figure: models}
  retained share: {model: [mixed, "un[bad_teacher]", mixed_teacher], measure: forgotten, terms: [stored, recal], figure: models}
  probe's gap: {model: *probed, measure: [probe, centre], terms: [stored - recal, recal - retrained.stored], figure: stacked}
