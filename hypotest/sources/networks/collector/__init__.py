"""Running a design's trials on its networks: the inputs, their checks, the jobs and their tables."""
