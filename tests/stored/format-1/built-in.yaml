# Every built-in kind of condition, measure and unlearning method, on files and with no code of the user's.
format: 1
title: A stored study of all built-in kinds
data: {path: shapes.npz}
seeds: 2
splits:
  tune:   {of: test, part: [0, 0.5]}
  held:   {of: test, part: [0.5, 1]}
  forget: {of: train, classes: [0]}
  retain: {of: train, without: forget}
models:
  base:  {architecture: simple_cnn, width: 1/16, train: {epochs: 2, batch: 16, lr: 0.05}}
  hard:  {architecture: simple_cnn, width: 1/16, train: {epochs: 1, batch: 16, lr: 0.05, under: fgsm, ligs: {weight: 1}}}
  early: {from: base, epoch: 1}
  unlearned:
    from: base
    sweep:
      unlearn:
        placebo: {method: forward_only, steps: 1, norm_mode: train}
        ascent:  {method: gradient_ascent, steps: 1, norm_mode: train, repair_steps: 1}
        scrub:   {method: scrub, steps: 1, norm_mode: train}
        salun:   {method: salun, steps: 1, norm_mode: eval}
        teacher: {method: bad_teacher, steps: 1, norm_mode: train}
        noise:   {method: weight_noise, scale: 0.1, norm_mode: eval}
        ssd:     {method: ssd, select: 2, norm_mode: eval}
        pgu:     {method: projected_ascent, steps: 1, norm_mode: eval}
conditions:
  stored:   {}
  same:     {swap: same_class}
  wrong:    {swap: wrong_class, only: mean, blend: 0.5}
  random:   {swap: random_class, estimator: ema}
  sham:     {swap: sham}
  layer:    {swap: same_class, sweep: each_layer}
  recal:    {swap: {from: retain}}
  foreign:  {swap: {from: train, images: 8, data: {path: others.npz}}}
  shuffled: {shuffle: images}
  leak:     [shuffled, same]
  scaled:   {temperature: {from: tune}}
  fgsm:     {attack: fgsm, ball: {linf: 0.05}}
  pgd:      {attack: pgd, ball: {l2: 0.3}, steps: 3, restarts: 1}
  cw:       {attack: pgd, ball: {linf: 0.05}, steps: 3, loss: cw_margin}
  moved:    {ball: {linf: 0.05}, steps: 2, source: early, sweep: {attack: [i_fgsm, mi_fgsm, di_fgsm, ti_fgsm]}}
  matched:  {attack: match_features, source: base, steps: 2}
  fog:      {corruption: fog, severity: 2}
  snow:     {corruption: snow, severity: 1, path: corrupted}
  shifted:  {relabel: next}
measures:
  loss:           {measure: nll, split: held}
  probe:          {measure: probe, fit: tune, split: held}
  predictiveness: {measure: predictiveness, batch: 16, batches: 1}
  membership_tpr: {measure: membership_tpr, fpr: 0.1}
controls:
  finite: {model: base, measure: loss, predict: stored < 10}
hypotheses:
  swap_hurts:   {null: It does no harm., alternative: It does harm., model: base, measure: loss, predict: same > stored}
  attack_hurts: {null: It does no harm., alternative: It does harm., model: base, measure: loss, predict: pgd > stored}
show:
  conditions:
    model: base
    measure: loss
    terms: [wrong, random, sham, layer, recal, foreign, scaled, fgsm, cw, moved, matched, fog, snow, shifted]
  measures:
    model: base
    measure: [accuracy, confidence, ece, class_offset, membership_auc, membership_tpr, ligs, predictiveness]
    terms: [stored]
  drift:   {model: base, measure: drift, terms: [recal]}
  probes:  {model: base, measure: probe, terms: [same, leak]}
  classes: {model: base, measure: confidence, terms: [stored], by: class}
  methods: {model: [unlearned, hard], measure: loss, terms: [stored], figure: models}
