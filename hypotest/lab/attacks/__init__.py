"""Adversarial attacks, computed batch by batch on the network's device.

`pgd` implements the attack on one batch, and is the place to start. It uses `gradients` for losses and input gradients,
and `transfer` for techniques that make attacks transfer to other networks. `attacked_splits` runs an attack over a
whole split and caches the images, for use in a condition.
"""
