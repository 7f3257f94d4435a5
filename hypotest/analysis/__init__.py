"""From tables of trials to verdicts. Never imports torch."""
