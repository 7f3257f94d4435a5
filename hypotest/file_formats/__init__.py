"""The parsing that tables of results, data sets and checkpoints share. It needs only the standard library.

`signatures` identifies a file's format from its first bytes, and unpacks gzip. `text_tables` finds the header and the
delimiter of CSV, and splits a stream of JSON values. `pickles` reads a pickle without running any code.

What a row or a record means, and the error that a user sees, is left to the callers.
"""
