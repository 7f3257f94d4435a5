"""From verdicts to verdict.pdf: sentences, figures and pages. Never imports torch."""
