"""Finding, in free text, what could identify its author: addresses, paths, and their own names."""

import getpass
import re
import socket
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress

_END = r"""[^\s"'<>()\[\]{}]*[^\s"'<>()\[\]{}.,;:!?]"""
_FOLDERS = r"(?:[\w.-]+(?: [\w.-]+){0,2}[/\\])*"
_ADDRESSES = (
    rf"\b(?:[a-z][a-z0-9+]*://|www\.|(?:hf[-_]hub|local-dir):){_END}",
    rf"\b(?:[\w-]+\.)+[a-z]{{2,}}/[a-z~]{_END}",
    rf"\b[\w.+-]+@[\w-]+\.[a-z]{_END}",
    rf"(?<![\w./)\]])(?:~[\w-]*|/[\w.-]+)/{_FOLDERS}{_END}",
    rf"(?<!\w)(?:[a-z]:[\\/]|\\\\(?=\w)){_FOLDERS}{_END}",
)
ADDRESSES = f"(?i:{'|'.join(_ADDRESSES)})"
"""A pattern for links, e-mail addresses and absolute paths."""
_FILES = r"py|pth?|th|ckpt|safetensors|bin|pkl|np[yz]|parquet|csv|tsv|jsonl?|ya?ml|txt|zip|tar|gz|h5"
_COMMON = {"root", "user", "admin", "ubuntu", "debian", "runner", "localhost", "host", "node", "test", "data", "main"}


def identifying(authors: Iterable[str]) -> str:
    """A pattern for links, e-mail addresses, absolute paths, and the names of authors, user and machine.

    A surname alone counts only with its capital, or all in capitals, since many are words too.
    """
    names = {name for author in authors for name in _people(author)}
    machine: set[str] = set()
    with suppress(OSError, KeyError, ImportError):
        machine |= {socket.gethostname(), socket.gethostname().partition(".")[0]}
        machine.add(getpass.getuser())
    in_any_case = {word for word in names | machine if len(word.encode()) > 2 and word.lower() not in _COMMON}
    surnames = {name.split()[-1] for name in names if len(name.split()[-1].rstrip(".").encode()) > 1}
    surnames |= {surname.upper() for surname in surnames if len(surname) > 2}
    return "|".join([f"(?i:{'|'.join([*_ADDRESSES, *alone(in_any_case)])})", *alone(surnames)])


def alone(words: Iterable[str]) -> list[str]:
    """Patterns for the words where they are no part of a longer one, the longest first."""
    return [rf"(?<![A-Za-z0-9]){re.escape(w)}(?![A-Za-z0-9])" for w in sorted(words, key=lambda w: (-len(w), w))]


def looks_like_path(text: str) -> bool:
    return bool(re.search(r"[^\W\d][/\\]|[/\\][^\W\d]|\w\.[A-Za-z]\w{0,11}$", text))


def is_file_name(text: str) -> bool:
    """Whether the text names a file. `looks_like_path` also takes a layer's name such as `layer1.conv`."""
    return bool(re.search(rf"[^\W\d][/\\]|[/\\][^\W\d]|\w\.(?:{_FILES})$", text))


def _people(author: str) -> Iterator[str]:
    """The names in one entry, which may list several, and give marks and affiliations. Each in all its spellings."""
    for part in re.split(r",|;|&| and ", re.sub(r"\(.*?\)|<.*?>", "", author)):
        if name := re.sub(r"[*†‡\d¹²³]+|\b(?:Jr|Sr|II|III)\b\.?", "", part).strip():
            for spelling in (re.sub("['’]", apostrophe, name) for apostrophe in "'’"):
                yield from (unicodedata.normalize("NFC", spelling), unicodedata.normalize("NFD", spelling))
