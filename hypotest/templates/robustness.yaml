# A preregistration. You can edit it until "hypotest run" locks it and runs it.
# The attack radii assume pixels in [0, 1], and suit 8x8 digits. For other data, try them with "hypotest run PLAN --pilot 3".
format: 1
title: Does normalisation push networks towards non-robust features?
attach_code: true     # attach the source files that the plan uses to the report (settings files are never attached)

data: digits
seeds: 8

splits:
  some: {of: test, part: [0, 0.5]}          # half of the test set, because an attack needs about twenty passes per image

models:               # Fixup, a warm-up and clipping let a network learn without normalisation
  bn:     {architecture: resnet8, train: &sgd {epochs: 8, batch: 64, warmup: 1, clip: 1}}
  plain:  {architecture: resnet8, train: *sgd, norm: none, init: fixup}
  target: {architecture: resnet8, train: *sgd, norm: group, replica: 1}     # replica gives it its own initial weights and batch order
  bn_at:    {from: bn,    sweep: &epochs {epoch: [2, 4, 8]}}                # checkpoints of the same training runs
  plain_at: {from: plain, sweep: *epochs}
  hardened: {architecture: resnet8, train: {<<: *sgd, under: quick}}        # adversarial training
  fragile:  {architecture: resnet8, train: {<<: *sgd, under: d_rand}, replica: 1}

conditions:
  clean:     {}
  pgd:       {attack: pgd, sweep: {ball: {l2: {l2: 0.5}, linf: {linf: 0.1}}}}     # 10 steps; to change the loss, add loss: cw_margin
  unbounded: {attack: pgd, ball: {linf: 1}}
  quick:     {attack: fgsm, ball: {l2: 0.5}}
  transfer:  {attack: mi_fgsm, ball: {linf: 0.15}, sweep: {source: [bn, plain]}}  # computed on the source model with the same seed
  noise:     {corruption: gaussian_noise, sweep: &levels {severity: [1, 3, 5]}}
  contrast:  {corruption: contrast, sweep: *levels}
  # D_rand: each image gets a random label, and is then perturbed so that the model bn predicts that label.
  scrambled: {relabel: random}
  imprint:   {attack: pgd, ball: {l2: 1}, towards: label, source: bn}
  d_rand:    [scrambled, imprint]

measures:
  accuracy: {measure: accuracy, split: some}
  ligs:     {measure: ligs, split: some, noise: 0.05}     # how similar the input gradients are at two nearby images

controls:             # a failure invalidates the hypotheses on that model, its checkpoints and attacks computed on it
  trained:      {model: [bn, plain, target, hardened], measure: accuracy, predict: clean > 0.85}
  attack_works: {model: [bn, plain], measure: accuracy, predict: unbounded < 0.05}

hypotheses:           # the report shows each model's clean accuracy beside these
  vulnerability:
    null: In some ball, BatchNorm costs at most two points of robust accuracy.
    alternative: BatchNorm costs robust accuracy, in both balls.
    measure: accuracy
    predict: bn.pgd < plain.pgd             # compares l2 with l2 and linf with linf; both must hold
    margin: 0.02
  ligs_lower:
    null: At some epoch, BatchNorm's input gradients are at least as stable.
    alternative: BatchNorm's input gradients are less stable throughout training.
    measure: ligs
    predict: bn_at.clean < plain_at.clean
  training_hardens:
    null: Adversarial training gains at most two points of robust accuracy.
    alternative: Adversarial training gains robust accuracy.
    measure: accuracy
    predict: hardened.pgd[l2] > bn.pgd[l2]
    margin: 0.02
  fragile_features_generalise:
    null: Images that look unrelated to their labels teach nothing about real ones.
    alternative: Trained on non-robust features alone, a network beats chance on real images.
    measure: accuracy
    predict: fragile.clean > 0.15
  plain_transfers_better:
    null: Attacks made without BatchNorm transfer no better.
    alternative: Attacks made without BatchNorm transfer better.
    model: target
    measure: accuracy
    predict: transfer[plain] < transfer[bn]
  noise_hurts_more:
    null: Noise costs a BatchNorm network at most two points more.
    alternative: Noise costs a BatchNorm network more accuracy.
    measure: accuracy
    predict: mean(bn.clean - bn.noise) > mean(plain.clean - plain.noise)
    margin: 0.02

show:                 # results that the report describes, but that decide no verdict
  over training: {model: [bn_at, plain_at], terms: [accuracy(clean), "accuracy(pgd[l2])", ligs(clean)]}
  usefulness against robustness: {model: [bn, plain, target, hardened, fragile], terms: [ligs(clean), accuracy(clean)], figure: scatter}
  transfer: {model: [bn, plain, target, hardened], measure: accuracy, terms: [clean, transfer], figure: matrix}
  corruptions: {model: [bn, plain], measure: accuracy, terms: [noise, contrast]}
