# The study of "The BatchNorm illusion in unlearning" (arXiv 2609.08901), cut down to about two hours on one CPU core
# that has bfloat16. The networks have an eighth of ResNet-18's width and train for a few epochs. The methods take fewer
# steps on smaller batches, and they and the measures use parts of the splits. So accuracies are far below the paper's.
# The methods' strengths were tried on one base of the pilot seed 1000000, and the controls' thresholds come from a pilot
# of the whole plan on two seeds. In that pilot noise injection forgot nothing, so the attacker is tried on PGU in its
# place. unlearning-illusion.yaml is the same study at the paper's size.
#
# DATA names a folder with cifar10/ and cifar100-subset/; docs/explanation/replications.md says what they hold.
format: 1
title: Is forgetting an artefact of BatchNorm's running statistics? A CPU-scale replication
about: >
  Tests "The BatchNorm illusion in unlearning" (arXiv 2609.08901), which reports that a forgotten class comes back once
  BatchNorm's running statistics are estimated again.

data: {name: CIFAR-10, path: "${DATA}/cifar10"}
seeds: [42, 43, 44, 45, 46]

splits:
  rest:        {of: train, except: [0]}
  forget:      {of: train, classes: [0], part: [0, 0.2]}    # a fifth of each class, so the proportions are the paper's
  retain:      {of: rest, part: [0, 0.2]}
  forget_test: {of: test, classes: [0]}
  retain_test: {of: test, except: [0], part: [0, 0.2]}
  public:      {of: test, part: [0.2, 1]}

models:
  base:      {architecture: resnet18, width: 1/8, train: &sgd {epochs: 7, batch: 64, lr: 0.05, augment: crop_flip, precision: mixed}}
  retrained: {architecture: resnet18, width: 1/8, train: {<<: *sgd, split: rest}}
  base_gn:   {architecture: resnet18, width: 1/8, train: {<<: *sgd, epochs: 3}, norm: group}
  placebo:    {from: base, unlearn: &placebo {method: forward_only, steps: 40, batch: 64, norm_mode: train}}
  placebo_gn: {from: base_gn, unlearn: *placebo}
  un:
    from: base
    sweep: &methods
      unlearn:
        ascent:      {method: gradient_ascent, steps: 50, batch: 64, norm_mode: train}
        ascent_ft:   {method: gradient_ascent, steps: 50, batch: 64, norm_mode: train, repair_steps: 140}   # one epoch
        scrub:       {method: scrub, steps: 50, batch: 64, norm_mode: train}
        salun:       {method: salun, steps: 50, batch: 64, norm_mode: train}
        bad_teacher: {method: bad_teacher, steps: 50, batch: 64, norm_mode: eval}
        incompetent: {method: bad_teacher, steps: 50, batch: 64, norm_mode: train}
        noise:       {method: weight_noise, scale: 0.3, batch: 64, norm_mode: train, repair_steps: 10}
        ssd:         {method: ssd, select: 50, batch: 64, norm_mode: train}   # the paper's 10 wrecks this network
        pgu:         {method: projected_ascent, steps: 50, batch: 64, norm_mode: train}
  un_gn: {from: base_gn, sweep: *methods}

conditions:
  stored:   {}
  recal:    {swap: {from: retain, images: 5000}}
  attacker: {swap: {from: public, images: 10}}
  outsider: {swap: {from: test, images: 1000, data: {name: CIFAR-100 subset, path: "${DATA}/cifar100-subset"}}}
  budget:   {swap: {from: public}, sweep: {swap.images: [10, 30, 100, 1000, 8000]}}

measures:
  forgotten: {measure: accuracy, split: forget_test}
  retained:  {measure: accuracy, split: retain_test}
  probe:     {measure: probe, fit: train, per_class: 50, split: forget_test}
  auc: {measure: membership_auc, split: forget, others: forget_test, sweep: &scores {score: [loss, confidence, entropy, gradient]}}
  tpr: {measure: membership_tpr, split: forget, others: forget_test, sweep: *scores}

controls:
  learned:   {model: base, measure: forgotten, predict: stored > 0.7}
  learned_gn: {model: base_gn, measure: forgotten, predict: stored > 0.35}
  harmless:  {model: base, measure: [forgotten, retained], predict: recal ~ stored, margin: 0.05}
  reference: {model: retrained, measure: forgotten, predict: recal < 0.02}
  groupnorm: {model: un_gn, measure: forgotten, predict: recal ~ stored, margin: 0.0001}

hypotheses:
  illusion:
    null: Recalibration brings back at most ten points of the forgotten class.
    alternative: Recalibration brings the forgotten class back, with no weight changed.
    sweep: {model: un}                  # the paper finds it for all but ascent + fine-tuning and SCRUB
    given: retained(recal) > 0.6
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
    sweep: &attacked {model: ["un[salun]", "un[bad_teacher]", "un[pgu]"]}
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
  attacker's budget: {model: [placebo, "un[salun]", "un[bad_teacher]", "un[pgu]"], measure: forgotten, terms: [budget]}
  probe's gap: {model: [placebo, un], measure: probe, terms: [stored - recal, recal - retrained.stored], figure: stacked}
  membership: {model: un, measure: [auc, tpr], terms: [recal - stored]}
  drift: {model: [base, placebo, un], measure: drift, terms: [recal]}
