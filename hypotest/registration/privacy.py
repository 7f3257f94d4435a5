"""Regular expressions that find text which could identify a plan's author: URLs, e-mail addresses, paths and names."""

import getpass
import re
import socket
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress

_ADDRESS_END = r"""[^\s"'<>()\[\]{}]*[^\s"'<>()\[\]{}.,;:!?]"""
_FOLDERS = r"(?:[\w.-]+(?: [\w.-]+){0,2}[/\\])*"
_ADDRESS_PATTERNS = (
    rf"\b(?:[a-z][a-z0-9+]*://|www\.|(?:hf[-_]hub|local-dir):){_ADDRESS_END}",  # URL
    rf"\b(?:[\w-]+\.)+[a-z]{{2,}}/[a-z~]{_ADDRESS_END}",  # URL without a scheme
    rf"\b[\w.+-]+@[\w-]+\.[a-z]{_ADDRESS_END}",  # E-mail address
    rf"(?<![\w./)\]])(?:~[\w-]*|/[\w.-]+)/{_FOLDERS}{_ADDRESS_END}",  # Unix path
    rf"(?<!\w)(?:[a-z]:[\\/]|\\\\(?=\w)){_FOLDERS}{_ADDRESS_END}",  # Windows path
)
ADDRESS_PATTERN = f"(?i:{'|'.join(_ADDRESS_PATTERNS)})"
"""A pattern for URLs, e-mail addresses and absolute paths."""
_FILE_SUFFIXES = r"py|pth?|th|ckpt|safetensors|bin|pkl|np[yz]|parquet|csv|tsv|jsonl?|ya?ml|txt|zip|tar|gz|h5"
_GENERIC_NAMES = {
    "root",
    "user",
    "admin",
    "ubuntu",
    "debian",
    "runner",
    "localhost",
    "host",
    "node",
    "test",
    "data",
    "main",
}


def build_identity_pattern(authors: Iterable[str]) -> str:
    """Return a pattern for URLs, e-mail addresses, absolute paths, and the names of the authors, user and machine.

    A surname on its own matches only when it is capitalized or all upper case, since many surnames are also ordinary
    words.
    """
    names = {name for author in authors for name in _split_author_names(author)}
    machine_names: set[str] = set()
    with suppress(OSError, KeyError, ImportError):
        machine_names |= {socket.gethostname(), socket.gethostname().partition(".")[0]}
        machine_names.add(getpass.getuser())
    # Very short words would match everywhere. Lengths are in bytes, so that a short Chinese name still counts.
    case_insensitive = {
        word for word in names | machine_names if len(word.encode()) > 2 and word.lower() not in _GENERIC_NAMES
    }
    last_words = {name.split()[-1] for name in names}
    surnames = {word for word in last_words if len(word.rstrip(".").encode()) > 1}  # An initial is no surname.
    surnames |= {surname.upper() for surname in surnames if len(surname) > 2}
    return "|".join(
        [
            f"(?i:{'|'.join([*_ADDRESS_PATTERNS, *whole_word_patterns(case_insensitive)])})",
            *whole_word_patterns(surnames),
        ]
    )


def whole_word_patterns(words: Iterable[str]) -> list[str]:
    """Return a pattern for each word that does not match inside a longer word. The longest word comes first."""
    longest_first = sorted(words, key=lambda word: (-len(word), word))
    return [rf"(?<![A-Za-z0-9]){re.escape(word)}(?![A-Za-z0-9])" for word in longest_first]


def looks_like_path(text: str) -> bool:
    """Return whether the text has a slash beside a letter, or ends in something like a file suffix."""
    return bool(re.search(r"[^\W\d][/\\]|[/\\][^\W\d]|\w\.[A-Za-z]\w{0,11}$", text))


def is_file_name(text: str) -> bool:
    """Return whether the text names a file. Unlike `looks_like_path`, this rejects layer names like `layer1.conv`."""
    return bool(re.search(rf"[^\W\d][/\\]|[/\\][^\W\d]|\w\.(?:{_FILE_SUFFIXES})$", text))


def _split_author_names(author: str) -> Iterator[str]:
    """Yield the names in one entry of `authors`, without affiliations, footnote marks and suffixes such as "Jr".

    An entry may list several people. Each name is yielded with both kinds of apostrophe and in both Unicode normal
    forms.
    """
    without_affiliations = re.sub(r"\(.*?\)|<.*?>", "", author)
    for part in re.split(r",|;|&| and ", without_affiliations):
        name = re.sub(r"[*†‡\d¹²³]+|\b(?:Jr|Sr|II|III)\b\.?", "", part).strip()
        if not name:
            continue
        for apostrophe in "'’":
            spelling = re.sub("['’]", apostrophe, name)
            yield unicodedata.normalize("NFC", spelling)
            yield unicodedata.normalize("NFD", spelling)
