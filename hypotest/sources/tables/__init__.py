"""The source whose trials were written into a table by another program.

`source.TableSource` is the entry point. A table reaches a verdict in three stages:

1. `files` finds the table's files, and `formats` reads them into one `Sheet` of text.
2. `collector` turns the sheet into trials. `catalog` offers the names in the table to the plan's predictions.
3. `status` decides which hypotheses are confirmatory, by comparing what they mean in each version of the plan (see
   `definitions`). `inspector` detects seeds that are copies of each other, and `wording` describes the table in the
   report.

`drafting` writes a first plan for existing results. The command source reuses much of this package to read the files
that its commands write.
"""
