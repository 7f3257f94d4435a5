"""The figures of a report.

Start with `style`, which holds the shared matplotlib settings. These modules use it to draw figures as SVG text:

- `headline`, `comparison` and `looks` draw the evidence for a hypothesis.
- `charts` and `model_charts` draw the descriptive results under `show`.
- `heatmaps` draws sweeps over attention heads or token positions, both for hypotheses and under `show`.
- `profiles` draws the performance profiles of a benchmark.

`forest` is different: it computes the positions for small interval plots, which the Typst template draws.
"""
