"""Setting blocks as a PDF, reading a PDF back, and comparing the two."""
