"""The stored tables of trials and their manifest, which are all that passes from a source to the analysis."""
