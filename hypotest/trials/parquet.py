"""Reading Parquet within a limit. A small file can stand for billions of rows."""

import io
from pathlib import Path

import polars as pl
import pyarrow as pa
from pyarrow import parquet

from hypotest.spec.errors import InputError

MOST_CELLS = 200_000_000
MOST_UNPACKED = 2_000_000_000
"""In bytes. Texts and nested values can make a table large that has few cells."""


def read_parquet(content: bytes, path: Path, remedy: str) -> pl.DataFrame:
    """A damaged file raises `OSError` or one of Polars' errors."""
    try:
        footer = parquet.read_metadata(io.BytesIO(content))
    except (pa.ArrowException, UnicodeDecodeError) as error:
        raise OSError(error) from None
    size = sum(footer.row_group(group).total_byte_size for group in range(footer.num_row_groups))
    if footer.num_rows * footer.num_columns > MOST_CELLS or size > MOST_UNPACKED:
        problem = f"this table unpacks to over {MOST_CELLS:,} cells or {MOST_UNPACKED // 10**9} GB."
        raise InputError(problem, remedy, file=path)
    return pl.read_parquet(io.BytesIO(content))
