"""A folder that is put on the PYTHONPATH of a user's command, in order to record the command's inputs.

Every Python process of the command then imports this folder's `sitecustomize` module when it starts.
"""
