"""Attacks: images that are changed along a network's gradient, batch by batch on its device."""
