"""Turn verdicts into a report: `verdict.pdf`, and its LaTeX, Markdown and HTML exports.

A report is built in three stages. A `ReportContext` (see `context`) gathers everything that the report depends on.
`pages` turns the context into a list of report blocks (see `blocks`), which are JSON descriptions of headings,
paragraphs, tables and figures. The `pdf` package typesets the blocks with Typst, and `attachments` embeds the files
that `hypotest verify` needs. Start reading at `pages`.

- `sections` has a module for each part of the report, and `figures` draws the plots.
- `numbers`, `sentences`, `decision_rule` and `notes` format numbers and compose text.
- `comparison_plots` selects the data for the plots of a comparison.
- `exports` produces the formats other than PDF.
- `grouping` has helpers that split results over rows and figures.

The output must be deterministic, because `verify` typesets a report again and compares the pages. This package never
imports torch.
"""
