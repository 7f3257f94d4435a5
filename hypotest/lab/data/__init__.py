"""Load the data that a plan names, and select splits from it.

Code that uses data needs three modules:

- `loading`: `load_dataset` is the entry point. Start here.
- `dataset`: The `Dataset` that it returns, with a training and a test `Split`.
- `splits`: `SplitView`, which holds the examples of a split that a plan names, with any changes that a condition has
  made to their inputs or labels.

Loading has two stages. First, one of the `readers` parses a file format into a `RawDataset` (defined in `raw`). The
readers share `file_trees` for folders and archives, `split_names` to recognise training and test files, and `labels` to
number the classes. `masks` converts segmentation masks, whose files `mask_files` decodes, and `downloads` fetches
well-known data sets.

Second, `loading` turns the raw data into a `Dataset`. It uses `arrays` for numeric arrays and `decoding` for image
files, and both of these use `resizing`. `storage` keeps large results in memory-mapped files. Examples that are dicts
of tensors, such as tokenised texts, are held by `records` and `texts`. For a language model, `prompts` joins each text
to its answer, `choices` reads the options of multiple-choice questions, and `chat` applies the chat template.
`clusters` groups the examples that are not independent.

Whatever is inferred about the data along the way is recorded as a note, which the report shows.
"""
