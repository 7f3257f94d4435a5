"""The torch code: data, networks, training, unlearning, conditions and measures.

`hypotest.spec` defines the options that a plan can set, and this package carries them out. To compute one trial:

1. `data` loads a `Dataset`, and `models` builds a `Network` for that data.
2. `training` or `unlearning` produces the network's weights, unless they are loaded.
3. `conditions` applies a condition's steps, which gives an `IntervenedModel`: the network with those steps in effect.
4. `measures` scores the `IntervenedModel`.

The module `intervened_model` is the best place to start reading.

`targets` holds what differs between classification, regression and segmentation.
`shared_passes` and `passes` let many conditions share their forward passes, and `attacks` makes adversarial examples.
`device` and `randomness` make results reproducible. `functions`, `imports` and `user_errors` run the user's own code.

At import time, these modules need only torch, NumPy and `hypotest.spec`, so that they run on a GPU machine that has
nothing else installed.
"""
