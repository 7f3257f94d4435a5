"""Read a table of trials within a limit. A small Parquet file can stand for many gigabytes, and a PDF may hold one.

Polars does not say how large a file's pages are, and the reviewers' installation has no PyArrow. So this reads the
headers of the pages itself. They are Thrift structures in the compact protocol (see parquet.thrift in Apache Parquet).
"""

import io
from pathlib import Path
from typing import Any

import polars as pl

from hypotest.spec.errors import InputError

MOST_BYTES = 2_000_000_000
"""The memory that a table may take, at 16 bytes for each cell plus the length of its texts."""

_BYTES_PER_CELL = 16
_TRUE, _FALSE, _BYTE, _DOUBLE, _BINARY, _LIST, _SET, _STRUCT = 1, 2, 3, 7, 8, 9, 10, 12
_INTEGERS = (4, 5, 6)
_PREFIX_ENCODING = 7
"""DELTA_BYTE_ARRAY, whose texts can be far longer than their page. No common library writes it by default."""


def read_parquet(content: bytes, schema: pl.Schema, path: Path, remedy: str) -> pl.DataFrame:
    """Return the schema's columns. A damaged file raises `OSError` or one of Polars' errors."""
    too_large = InputError(f"this table unpacks to over {MOST_BYTES / 10**9:g} GB.", remedy, file=path)
    try:
        page_bytes, cells = _page_sizes(content)
    except (LookupError, TypeError, ValueError, RecursionError):
        raise OSError("it is not a Parquet file that can be read") from None
    if max(page_bytes, cells * _BYTES_PER_CELL) > MOST_BYTES:
        raise too_large
    table = pl.read_parquet(io.BytesIO(content), columns=schema.names()).select(schema.names()).cast(schema)
    # Equal texts share their memory so far, but sorting and hashing the rows takes as long as if they did not.
    text_bytes = table.select(pl.col(pl.String).str.len_bytes().cast(pl.Int64).sum()).sum_horizontal().item()
    if cells * _BYTES_PER_CELL + text_bytes > MOST_BYTES:
        raise too_large
    return table


def _page_sizes(content: bytes) -> tuple[int, int]:
    """Return the bytes to which all pages unpack, and the number of values that they hold."""
    footer = _Thrift(content, len(content) - 8 - int.from_bytes(content[-8:-4], "little")).struct()
    page_bytes = cells = packed_bytes = 0
    for chunk in (chunk[3] for group in footer[4] for chunk in group[1]):  # row_groups, columns, meta_data
        position = chunk.get(11) or chunk[9]  # dictionary_page_offset, data_page_offset
        end = position + chunk[7]  # total_compressed_size
        packed_bytes += chunk[7]
        if packed_bytes > len(content) or min(position, chunk[7]) < 0:
            raise ValueError("Its chunks overlap.")
        while position < end:
            reader = _Thrift(content, position)
            header = reader.struct()
            # data_page_header, data_page_header_v2 or dictionary_page_header, each of which starts with num_values
            page = header.get(5) or header.get(8) or header.get(7) or {1: 0}
            encoding = page.get(4) if 8 in header else page.get(2)
            if min(header[2], header[3], page[1]) < 0 or encoding == _PREFIX_ENCODING:
                raise ValueError("A page's size cannot be told.")
            page_bytes += header[2]  # uncompressed_page_size
            cells += 0 if 7 in header else page[1]
            position = reader.position + header[3]  # compressed_page_size
    return page_bytes, max(cells, footer[3] * (len(footer[2]) - 1))  # num_rows, schema


class _Thrift:
    """Reads values in Thrift's compact protocol. A structure becomes a dict from its fields' numbers."""

    def __init__(self, content: bytes, position: int) -> None:
        self._content, self.position = content, position

    def struct(self) -> dict[int, Any]:
        fields, number = {}, 0
        while first := self._byte():
            step, kind = divmod(first, 16)
            number = number + step if step else self._integer()
            fields[number] = kind == _TRUE if kind in (_TRUE, _FALSE) else self._value(kind)
        return fields

    def _value(self, kind: int) -> Any:
        if kind in _INTEGERS:
            return self._integer()
        if kind == _STRUCT:
            return self.struct()
        if kind in (_LIST, _SET):
            length, inner = divmod(self._byte(), 16)
            return [self._value(inner) for _ in range(self._unsigned() if length == 15 else length)]
        size = self._unsigned() if kind == _BINARY else {_TRUE: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8}[kind]
        self.position += size
        if self.position > len(self._content):
            raise ValueError("It ends too early.")
        return None

    def _integer(self) -> int:
        zigzag = self._unsigned()
        return (zigzag >> 1) ^ -(zigzag & 1)

    def _unsigned(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            byte = self._byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise ValueError("A number is too long.")

    def _byte(self) -> int:
        self.position += 1
        return self._content[self.position - 1]
