"""A folder that is put on a command's PYTHONPATH, so that each of its Python processes imports `sitecustomize`."""
