"""The language of predictions: its grammar, and how a prediction resolves into comparisons of trials."""
