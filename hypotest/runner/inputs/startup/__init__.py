"""This folder goes on a command's PYTHONPATH, so that each of its Python processes imports `sitecustomize`."""
