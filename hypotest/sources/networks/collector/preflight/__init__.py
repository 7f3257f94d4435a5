"""Reading and checking a design's data, checkpoints and code before anything is locked or trained."""
