"""The sections of a report. Each module turns results into report blocks.

`hypotest.reporting.pages` puts the sections in this order:

- `summary` lays out the first page. Its parts are `headline` (the figure), `claims_table` or the more compact
  `overview` (the verdicts), and `trust` with `date_evidence` (how far to trust them).
- `hypotheses` and `controls` give the detailed results.
- `show` presents descriptive results, with the help of `show_terms` and `across_models`.
- `inputs` lists the commands, inputs and source files of the author's code, under Methods.
- `history` has the registration history, the limitations and the provenance.
- `appendix` has supplementary statistics.

`registration` is a separate document: the PDF of a locked plan, without results.
"""
