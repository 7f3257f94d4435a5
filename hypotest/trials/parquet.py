"""Read a Parquet table of trials, refusing one that would use too much memory.

A small Parquet file can decompress to many gigabytes, and such a file may arrive embedded in someone else's PDF. Polars
does not report the size of a file's pages, and a minimal installation of hypotest has no PyArrow. This module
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
_INTEGER_TYPES = (4, 5, 6)
_DELTA_BYTE_ARRAY = 7
"""The code of a Parquet encoding that stores each string as a prefix of the previous string plus a new suffix.

It is refused, because the decoded strings can be far longer than their page. No common library uses it by default.
"""


# The field numbers of parquet.thrift, for FileMetaData, RowGroup, ColumnChunk and ColumnMetaData.
_SCHEMA, _NUM_ROWS, _ROW_GROUPS = 2, 3, 4
_COLUMNS = 1
_META_DATA = 3
_TOTAL_COMPRESSED_SIZE, _DATA_PAGE_OFFSET, _DICTIONARY_PAGE_OFFSET = 7, 9, 11

# The field numbers for PageHeader, and for the three types of header that it can contain.
_UNCOMPRESSED_PAGE_SIZE, _COMPRESSED_PAGE_SIZE = 2, 3
_DATA_PAGE, _DICTIONARY_PAGE, _DATA_PAGE_V2 = 5, 7, 8
_NUM_VALUES, _ENCODING, _ENCODING_V2 = 1, 2, 4


def read_parquet(content: bytes, schema: pl.Schema, path: Path, remedy: str) -> pl.DataFrame:
    """Read the columns of `schema` from the bytes of a Parquet file.

    `path` and `remedy` are used only in the error message.

    Raises:
        InputError: If the table would need more than `MAX_TABLE_BYTES`.
        OSError: If the file is damaged. Polars may raise its own errors for that too.
    """
    too_large = InputError(
        f"this table would need more than the limit of {MAX_TABLE_BYTES / 10**9:g} GB of memory.",
        remedy,
        code="file_too_large",
        file=path,
    )
    try:
        page_bytes, n_values = _count_bytes_and_values(content)
    except (LookupError, TypeError, ValueError, RecursionError):
        raise OSError("it is not a readable Parquet file") from None
    if max(page_bytes, n_values * _BYTES_PER_VALUE) > MAX_TABLE_BYTES:
        raise too_large
    table = pl.read_parquet(io.BytesIO(content), columns=schema.names()).select(schema.names()).cast(schema)
    # Polars stores a repeated string only once, so a table with very long strings can pass the check above. Sorting or
    # hashing it would still take time in proportion to their total length, so that is limited too.
    text_bytes = table.select(pl.col(pl.String).str.len_bytes().cast(pl.Int64).sum()).sum_horizontal().item()
    if n_values * _BYTES_PER_VALUE + text_bytes > MAX_TABLE_BYTES:
        raise too_large
    return table


def _count_bytes_and_values(content: bytes) -> tuple[int, int]:
    """Return the total uncompressed size of all pages in bytes, and the number of values in the table."""
    # The file ends with the footer, its 4-byte length and 4 magic bytes.
    footer_length = int.from_bytes(content[-8:-4], "little")
    footer = _ThriftReader(content, len(content) - 8 - footer_length).read_struct()
    page_bytes = n_values = compressed_bytes = 0
    for chunk in (column[_META_DATA] for group in footer[_ROW_GROUPS] for column in group[_COLUMNS]):
        position = chunk.get(_DICTIONARY_PAGE_OFFSET) or chunk[_DATA_PAGE_OFFSET]
        end = position + chunk[_TOTAL_COMPRESSED_SIZE]
        compressed_bytes += chunk[_TOTAL_COMPRESSED_SIZE]
        if compressed_bytes > len(content) or min(position, chunk[_TOTAL_COMPRESSED_SIZE]) < 0:
            raise ValueError("The column chunks overlap or lie outside the file.")
        while position < end:
            reader = _ThriftReader(content, position)
            header = reader.read_struct()
            # Each page header contains a second header, whose fields depend on the type of the page.
            inner_header = (
                header.get(_DATA_PAGE) or header.get(_DATA_PAGE_V2) or header.get(_DICTIONARY_PAGE) or {_NUM_VALUES: 0}
            )
            encoding = inner_header.get(_ENCODING_V2) if _DATA_PAGE_V2 in header else inner_header.get(_ENCODING)
            sizes = header[_UNCOMPRESSED_PAGE_SIZE], header[_COMPRESSED_PAGE_SIZE], inner_header[_NUM_VALUES]
            if min(sizes) < 0 or encoding == _DELTA_BYTE_ARRAY:
                raise ValueError("The size of a page cannot be determined.")
            page_bytes += header[_UNCOMPRESSED_PAGE_SIZE]
            n_values += 0 if _DICTIONARY_PAGE in header else inner_header[_NUM_VALUES]
            position = reader.position + header[_COMPRESSED_PAGE_SIZE]
    n_columns = len(footer[_SCHEMA]) - 1  # The first element of the schema stands for the table itself.
    return page_bytes, max(n_values, footer[_NUM_ROWS] * n_columns)


class _ThriftReader:
    """Reads Thrift's compact protocol. A structure becomes a dict that is keyed by field number."""

    def __init__(self, content: bytes, position: int) -> None:
        self._content, self.position = content, position

    def read_struct(self) -> dict[int, Any]:
        fields, number = {}, 0
        while header := self._read_byte():
            # The high four bits are added to the previous field number. If they are 0, the number follows in full.
            number_delta, type_code = divmod(header, 16)
            number = number + number_delta if number_delta else self._read_signed_integer()
            fields[number] = type_code == _TRUE if type_code in (_TRUE, _FALSE) else self._read_value(type_code)
        return fields

    def _read_value(self, type_code: int) -> Any:
        """Read an integer, structure, list or set. Values of other types are skipped, and read as None."""
        if type_code in _INTEGER_TYPES:
            return self._read_signed_integer()
        if type_code == _STRUCT:
            return self.read_struct()
        if type_code in (_LIST, _SET):
            length, element_type = divmod(self._read_byte(), 16)
            # A length of 15 means that the real length follows.
            return [
                self._read_value(element_type) for _ in range(self._read_unsigned_integer() if length == 15 else length)
            ]
        size = (
            self._read_unsigned_integer()
            if type_code == _BINARY
            else {_TRUE: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8}[type_code]
        )
        self.position += size
        if self.position > len(self._content):
            raise ValueError("The file ends in the middle of a value.")
        return None

    def _read_signed_integer(self) -> int:
        """Read a signed, zigzag-encoded integer."""
        zigzag = self._read_unsigned_integer()
        return (zigzag >> 1) ^ -(zigzag & 1)

    def _read_unsigned_integer(self) -> int:
        """Read an unsigned variable-length integer."""
        value = 0
        for shift in range(0, 70, 7):
            byte = self._read_byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise ValueError("A number is too long.")

    def _read_byte(self) -> int:
        self.position += 1
        return self._content[self.position - 1]
