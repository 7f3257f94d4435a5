"""The torch code: data, networks, training, unlearning, conditions and measures.

`hypotest.spec` defines the options that a plan can set, and this package carries them out. To compute one trial:

1. `data` loads a `Dataset`, and `models` builds a `Network` for that data.
2. `training` or `unlearning` produces the network's weights, unless they are loaded.
3. `conditions` applies a condition's steps, which gives an `IntervenedModel`: the network with those steps in effect.
4. `measures` scores the `IntervenedModel`.

The module `intervened_model` is the best place to start reading.

The other modules support these four stages:

- `targets` holds what differs between classification, regression and segmentation.
- `shared_passes` and `passes` let many conditions share their forward passes, and `attacks` makes adversarial examples.
- `ablation_units` and `token_positions` choose where a step acts. `replacement_activations`, `direction_files` and
  `substitutions` supply the activations, vectors and normalisation statistics that it puts there.
- `model_context` and `runner_services` give steps and measures access to the data, to other models and to the store.
- `token_scores` scores the answers of language models, and `language_models` checks that their data has answers.
- `hub` loads the files of a transformers model. `in_memory_repository` gives the same interface to a model that is
  already in memory.
- `functions`, `in_memory_functions`, `weight_functions`, `imports` and `user_errors` run the user's own code.
- `blocks` summarises a trial by blocks of examples, and `hashing` hashes tensors.
- `device` and `randomness` make results reproducible, and `memory` explains out-of-memory errors.

At import time, these modules need only torch, NumPy and `hypotest.spec`, so that they run on a GPU machine that has
nothing else installed.
"""
