"""The sections of a report. Each module turns results into report blocks.

Start at `hypotest.reporting.pages`, which puts the sections in this order:

- `summary` lays out the first page. `headline` draws its figure. `claims_table` lists the verdicts, or `overview` does
  so in less space. `trust` says how far the verdicts can be trusted and how to check them, and `date_evidence` gives
  the evidence of the plan's date.
- `hypotheses`, `benchmarks` and `controls` give the detailed results.
- `show` presents descriptive results, which a plan lists under its `show` key. `show_terms` groups them by term, and
  `across_models` draws the figures that compare models.
- `sweep_maps` lays out a sweep over attention heads or token positions, for a hypothesis or a `show` entry.
- `inputs` lists the commands, inputs and source files of the author's code, in the Methods section.
- `history` has the registration history, the limitations and the provenance.
- `appendix` has supplementary statistics.

`registration` is a separate document: the PDF of a locked plan, without results.
"""
