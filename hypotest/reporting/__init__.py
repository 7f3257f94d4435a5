"""Turn verdicts into a report: `verdict.pdf`, and its LaTeX, Markdown and HTML exports.

A report is built in three stages. A `ReportContext` (see `context`) gathers everything that the report depends on.
`pages` turns the context into a list of report blocks (see `blocks`), which are JSON descriptions of headings,
paragraphs, tables and figures. The `pdf` package typesets the blocks with Typst, and `attachments` embeds the files
that `hypotest verify` needs. Start reading at `pages`.

- `sections` has a module for each part of the report, and `figures` draws the plots.
- `claims` states predictions and findings in words. `numbers`, `sentences`, `decision_rule` and `notes` format numbers
  and compose the other text. `benchmark_names` and `benchmark_rule` do so for claims over the tasks of a benchmark.
- `predictions` words a plan's predictions before it runs, and `quick_answer` words the answer of `hypotest compare`.
  `results_table` lays out the table of methods by tasks.
- `exports` builds a summary from the same kinds of blocks, which `markup` renders as LaTeX, Markdown and HTML.
- `grouping` has helpers that split results over rows and figures. `shared_sentences` keeps the Methods
  section from repeating a sentence that applies to several entries.

This package only presents results. Whatever needs the trials, a statistic or a comparison with a threshold comes from
`hypotest.analysis`, whose modules `effects`, `interpretation` and `plot_data` supply what verdict.json does not hold.

The output must be deterministic, because `verify` typesets a report again and compares the pages. This package never
imports torch.
"""
