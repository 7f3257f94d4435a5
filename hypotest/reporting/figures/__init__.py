"""The figures of a report.

`style` holds the shared matplotlib settings. These modules use it to draw figures as SVG text:

- `headline`, `comparison` and `looks` draw the evidence for a hypothesis.
- `charts` and `model_charts` draw the descriptive results under `show`.
- `heads` draws heatmaps of attention heads, both for hypotheses and under `show`.

`forest` is different: it computes the positions for small interval plots, which the Typst template draws.
"""
