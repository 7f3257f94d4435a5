"""Read a Parquet table of trials, refusing one that would use too much memory.

A small Parquet file can decompress to many gigabytes, and such a file may arrive embedded in someone else's PDF. Polars
does not report the size of a file's pages, and the minimal installation for reviewers has no PyArrow. This module
therefore parses the page headers itself. They are Thrift structures in the compact protocol (see parquet.thrift in
Apache Parquet).
"""

import io
from pathlib import Path
from typing import Any

import polars as pl

from hypotest.spec.errors import InputError

MAX_TABLE_BYTES = 2_000_000_000
"""The memory limit for a table, counting 16 bytes per value plus the length of its strings."""

_BYTES_PER_VALUE = 16
# The type codes of Thrift's compact protocol.
_TRUE, _FALSE, _BYTE, _DOUBLE, _BINARY, _LIST, _SET, _STRUCT = 1, 2, 3, 7, 8, 9, 10, 12
_INTEGERS = (4, 5, 6)
_PREFIX_ENCODING = 7
"""DELTA_BYTE_ARRAY, whose strings can be far longer than their page. No common library uses it by default."""


def read_parquet(content: bytes, schema: pl.Schema, path: Path, remedy: str) -> pl.DataFrame:
    """Read the columns of `schema` from the bytes of a Parquet file.

    `path` and `remedy` are used only in the error message.

    Raises:
        InputError: If the table would need more than `MAX_TABLE_BYTES`.
        OSError: If the file is damaged. Polars may raise its own errors for that too.
    """
    too_large = InputError(
        f"this table unpacks to over {MAX_TABLE_BYTES / 10**9:g} GB.", remedy, code="file_too_large", file=path
    )
    try:
        page_bytes, n_values = _page_sizes(content)
    except (LookupError, TypeError, ValueError, RecursionError):
        raise OSError("it is not a Parquet file that can be read") from None
    if max(page_bytes, n_values * _BYTES_PER_VALUE) > MAX_TABLE_BYTES:
        raise too_large
    table = pl.read_parquet(io.BytesIO(content), columns=schema.names()).select(schema.names()).cast(schema)
    # Equal strings still share memory here, but sorting and hashing take time in proportion to their total length.
    text_bytes = table.select(pl.col(pl.String).str.len_bytes().cast(pl.Int64).sum()).sum_horizontal().item()
    if n_values * _BYTES_PER_VALUE + text_bytes > MAX_TABLE_BYTES:
        raise too_large
    return table


def _page_sizes(content: bytes) -> tuple[int, int]:
    """Return the total uncompressed size of all pages in bytes, and the number of values in the table."""
    # The file ends with the footer, its 4-byte length and 4 magic bytes. The comments below name the Thrift fields.
    footer_length = int.from_bytes(content[-8:-4], "little")
    footer = _ThriftReader(content, len(content) - 8 - footer_length).struct()
    page_bytes = n_values = packed_bytes = 0
    for chunk in (chunk[3] for group in footer[4] for chunk in group[1]):  # row_groups, columns, meta_data
        position = chunk.get(11) or chunk[9]  # dictionary_page_offset, data_page_offset
        end = position + chunk[7]  # total_compressed_size
        packed_bytes += chunk[7]
        if packed_bytes > len(content) or min(position, chunk[7]) < 0:
            raise ValueError("Its chunks overlap.")
        while position < end:
            reader = _ThriftReader(content, position)
            header = reader.struct()
            # data_page_header, data_page_header_v2 or dictionary_page_header, each of which starts with num_values
            page = header.get(5) or header.get(8) or header.get(7) or {1: 0}
            encoding = page.get(4) if 8 in header else page.get(2)
            if min(header[2], header[3], page[1]) < 0 or encoding == _PREFIX_ENCODING:
                raise ValueError("A page's size cannot be told.")
            page_bytes += header[2]  # uncompressed_page_size
            n_values += 0 if 7 in header else page[1]
            position = reader.position + header[3]  # compressed_page_size
    return page_bytes, max(n_values, footer[3] * (len(footer[2]) - 1))  # num_rows, schema


class _ThriftReader:
    """Reads Thrift's compact protocol. A structure becomes a dict that is keyed by field number."""

    def __init__(self, content: bytes, position: int) -> None:
        self._content, self.position = content, position

    def struct(self) -> dict[int, Any]:
        fields, number = {}, 0
        while header := self._byte():
            number_delta, type_code = divmod(header, 16)
            number = number + number_delta if number_delta else self._integer()
            fields[number] = type_code == _TRUE if type_code in (_TRUE, _FALSE) else self._value(type_code)
        return fields

    def _value(self, type_code: int) -> Any:
        """Read an integer, structure, list or set. Values of other types are skipped, and read as None."""
        if type_code in _INTEGERS:
            return self._integer()
        if type_code == _STRUCT:
            return self.struct()
        if type_code in (_LIST, _SET):
            length, element_type = divmod(self._byte(), 16)
            return [self._value(element_type) for _ in range(self._unsigned() if length == 15 else length)]
        size = self._unsigned() if type_code == _BINARY else {_TRUE: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8}[type_code]
        self.position += size
        if self.position > len(self._content):
            raise ValueError("It ends too early.")
        return None

    def _integer(self) -> int:
        """Read a signed, zigzag-encoded integer."""
        zigzag = self._unsigned()
        return (zigzag >> 1) ^ -(zigzag & 1)

    def _unsigned(self) -> int:
        """Read an unsigned variable-length integer."""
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
