"""Reading Parquet within a limit. A small file can stand for billions of rows.

This uses Polars alone, as the reviewers' install has no PyArrow.
"""

import io
from pathlib import Path

import polars as pl

from hypotest.spec.errors import InputError

MOST_CELLS = 200_000_000


def read_parquet(content: bytes, path: Path, remedy: str) -> pl.DataFrame:
    """A damaged file raises `OSError` or one of Polars' errors."""
    table = pl.scan_parquet(io.BytesIO(content))
    if table.select(pl.len()).collect().item() * table.collect_schema().len() > MOST_CELLS:
        raise InputError(f"this table unpacks to over {MOST_CELLS:,} cells.", remedy, file=path)
    return table.collect()
