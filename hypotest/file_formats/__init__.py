"""Parsers for the file formats that are common to tables of results, data sets and checkpoints.

They need only the standard library, and each can be read on its own.

- `magic_bytes` identifies a file's format from its first bytes, and decompresses gzip.
- `text_tables` finds the header and the delimiter of CSV, and splits a stream of JSON values.
- `pickles` reads a pickle without running any code.

These modules only parse. Their callers interpret the rows and values, and word the errors that a user sees.
"""
