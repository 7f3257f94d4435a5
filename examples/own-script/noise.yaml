format: 1
title: Does training with noise improve accuracy?
seeds: 10

models:
  plain:
    command: python train.py --seed {seed} --out {out}
    results: "{out}/metrics.json"
  noisy:
    command: python train.py --seed {seed} --out {out} --noise 0.3
    results: "{out}/metrics.json"

measures:
  clean_accuracy:  {column: clean_acc}
  grainy_accuracy: {column: grainy_acc}

controls:
  baseline_learned: {measure: clean_accuracy, predict: plain > 0.8}

hypotheses:
  helps_on_grainy:
    null: Training with noise gains at most two points of accuracy on grainy images.
    alternative: Training with noise gains more than two points of accuracy on grainy images.
    measure: grainy_accuracy
    predict: noisy > plain
    margin: 0.02
  helps_on_clean:
    null: Training with noise does not improve accuracy on clean images.
    alternative: Training with noise improves accuracy on clean images.
    measure: clean_accuracy
    predict: noisy > plain
