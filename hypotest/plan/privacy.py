"""Finding, in free text, what could identify its author: addresses, paths, and their own names."""

import getpass
import re
import socket
from collections.abc import Iterable
from contextlib import suppress

WITHHELD = "withheld"

_END = r"""[^\s"'<>()\[\]{}]*[^\s"'<>()\[\]{}.,;:!?]"""
_ADDRESSES = (
    rf"\b(?:[a-z][a-z0-9+]*://|www\.|(?:hf[-_]hub|local-dir):){_END}",
    rf"\b(?:[\w-]+\.)+(?:com|org|io|co|net|edu|ai|dev)/{_END}",
    rf"\b[\w.+-]+@[\w-]+\.[a-z]{_END}",
    rf"(?<![\w./)\]])(?:~[\w-]*|/[\w.-]+)/{_END}",
    rf"(?<!\w)(?:[a-z]:[\\/]|\\\\\w){_END}",
)
_COMMON = {"root", "user", "admin", "ubuntu", "debian", "runner", "localhost", "host", "node", "test", "data", "main"}


def own_words(authors: Iterable[str]) -> set[str]:
    """The authors' names and surnames, and those of this user and this machine unless they tell nothing."""
    names = [re.split(r"[(<]", author)[0].strip() for author in authors]
    words = {*names, *(name.partition(",")[0].split()[-1] for name in names if name.partition(",")[0].strip())}
    with suppress(OSError, KeyError):
        words |= {socket.gethostname(), socket.gethostname().partition(".")[0]}
        words.add(getpass.getuser())
    return {word for word in words if len(word.encode()) > 2 and word.lower() not in _COMMON}


def identifying(words: Iterable[str] = ()) -> re.Pattern[str]:
    """Matches links, e-mail addresses, absolute paths, and each of `words` where it stands alone."""
    alone = (rf"(?<![a-z0-9]){re.escape(word)}(?![a-z0-9])" for word in sorted(words, key=len, reverse=True))
    return re.compile("|".join((*_ADDRESSES, *alone)), re.IGNORECASE)
