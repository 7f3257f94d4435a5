"""Read result files into a `Sheet` of text, tolerating the ways in which people and programs really save them.

Start at `reader.read_sheet`, which combines any number of files into one sheet. For each file, `detection` identifies
the format and passes the content to `delimited` (CSV), `records` (JSON), `workbooks` (Excel and ODS), `archives`
(zipped JSON), `text_logs` (printed output), `event_files` (TensorBoard) or `curves` (.npy). It reads Parquet itself.
`stacked_headers` reshapes tables whose header spans several rows, and `curves` those that have lists of results.
`settings` reads further columns from a file beside each result file, and `file_names` recognises such files and
TensorBoard's by their names.

`sheets` defines the `Sheet` type. All entries stay text, and `numerals` converts to numbers those that a plan needs.
"""
