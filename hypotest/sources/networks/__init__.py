"""Trials that hypotest runs itself, on PyTorch networks. Only `collector` imports torch."""
