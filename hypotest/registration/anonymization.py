"""Find the texts that could identify a plan's author, replace them with salted hashes, and restore them.

Regular expressions find URLs, e-mail addresses, paths and names.

In a lock's hash chain, each private text is replaced by a *token* of the form `sealed:<SHA-256 of salt and text>`. The
salt and the texts are stored outside the chain. Removing them gives an anonymous lock that a reviewer can still verify.
"""

import getpass
import hashlib
import re
import socket
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PureWindowsPath
from typing import Any

from hypotest.plan.schema import WITHHELD
from hypotest.registration.user_code import FUNCTION_KEYS
from hypotest.spec.data import HUB_PREFIX
from hypotest.spec.functions import is_function_reference, parse_function_reference

# The rest of a URL or path. It runs up to a space, quote or bracket, and leaves out any final punctuation.
_ADDRESS_END = r"""[^\s"'<>()\[\]{}]*[^\s"'<>()\[\]{}.,;:!?]"""
# Any number of folder names, each followed by a slash. A name may have up to three words, as in `My Project Files/`.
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
# User and machine names that identify nobody.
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

# The keys whose whole value is private, in three sections of a lock entry: "plan", "code" (the list of the Python files
# that the plan names) and "commit" (a git commit).
_PRIVATE_KEYS = ("path", "checkpoint", "commit", "command", "code", "inputs")
_PRIVATE_KEYS_BY_SECTION = {
    "inputs": ("name", "origin"),
    "input_changes": ("name",),
    "out": ("out",),
}
"""For the top-level keys of a lock entry other than "plan" and "code", the keys under them whose values are private.

For example, the "name" of each item in an entry's "inputs" is a path. The keys are spelled as in the lock file.
"""
# The keys in a plan whose value may name a repository on the Hugging Face Hub. "labels_of" names the model whose
# tokens or class names the data's labels refer to.
_HUB_KEYS = ("architecture", "tokenizer", "labels_of")
# The keys in a plan or an amendment whose value is prose that the author wrote.
_FREE_TEXT_KEYS = ("title", "known", "null", "alternative", "reason")
_TOKEN = re.compile(r"sealed:([0-9a-f]{64})")
_TABLE_FILTER_KEYS = ("plan", "table", "where")  # A filter on a table's rows may contain a user's name.
_SETTINGS_FILE_KEYS = ("plan", "table", "beside")  # This is the path of a settings file next to each result file.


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
    names_matched_in_any_case = {
        word for word in names | machine_names if len(word.encode()) > 2 and word.lower() not in _GENERIC_NAMES
    }
    last_words = {name.split()[-1] for name in names}
    surnames = {word for word in last_words if len(word.rstrip(".").encode()) > 1}  # This leaves out initials.
    surnames |= {surname.upper() for surname in surnames if len(surname) > 2}
    case_insensitive_pattern = "|".join([*_ADDRESS_PATTERNS, *whole_word_patterns(names_matched_in_any_case)])
    return "|".join([f"(?i:{case_insensitive_pattern})", *whole_word_patterns(surnames)])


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


@dataclass
class PrivateTexts:
    """A salt, and the private text behind each known token."""

    salt: str
    texts: dict[str, str] = field(default_factory=dict)

    def token_matches(self, token: str, text: str) -> bool:
        """Return whether a token is the salted hash of this text."""
        return token in (self._token_keeping_seed_and_py(text), self._plain_token(text))

    def hide(self, entry: dict[str, Any], private_pattern: str) -> tuple[dict[str, Any], dict[str, str]]:
        """Return a copy of the entry with tokens in place of its private texts, and the text behind each token.

        Values such as paths and commands are replaced whole. In free text, only known paths and the matches of
        `private_pattern` are replaced, so that a reviewer can read the rest.
        """
        new_texts = PrivateTexts(self.salt)
        entry = new_texts._hide_whole_values(entry)
        known_texts = {*self.texts.values(), *new_texts.texts.values()}
        file_names = filter(is_file_name, (PureWindowsPath(text).name for text in known_texts))
        path_patterns = whole_word_patterns({*filter(looks_like_path, known_texts), *file_names})
        entry = new_texts._hide_in_free_text(entry, re.compile("|".join([private_pattern, *path_patterns])))
        return new_texts._hide_sweep_labels(entry, {*self.texts.values(), *new_texts.texts.values()}), new_texts.texts

    def restore(self, values: Any) -> Any:
        """Reverse `hide`. A token whose text is unknown becomes `WITHHELD` plus the start of its hash.

        An example of such a placeholder is `withheld-1a2b3c4d`.
        """
        if isinstance(values, dict):
            return {self.restore(name): self.restore(value) for name, value in values.items()}
        if isinstance(values, list):
            return [self.restore(value) for value in values]
        if not isinstance(values, str):
            return values
        # In `file.py:function`, only the file is replaced by a token.
        file, _, name = values.rpartition(":")
        if file in self.texts:
            return f"{self.texts[file]}:{name}"
        if values in self.texts:
            return self.texts[values]
        return _TOKEN.sub(lambda match: self.texts.get(match[0], f"{WITHHELD}-{match[1][:8]}"), values)

    def _plain_token(self, text: str) -> str:
        return f"sealed:{hashlib.sha256((self.salt + text).encode()).hexdigest()}"

    def _token_keeping_seed_and_py(self, text: str) -> str:
        """Return a token that keeps the `{seed}` placeholder and the `.py` suffix of the text.

        An anonymous plan must mean the same as the original. A checkpoint's path without `{seed}` means that all seeds
        share one network, so the placeholder has to stay. `file.py:function` must also still parse as a function.
        """
        token = self._plain_token(text)
        if "{seed}" in text:
            token += "/{seed}"
        if text.endswith(".py"):
            token += ".py"
        return token

    def _add_token(self, token: str, text: str) -> str:
        self.texts[token] = text
        return token

    def _hide_whole_values(self, values: Any, keys: tuple[object, ...] = ()) -> Any:
        """Replace the values that are private as a whole. `keys` lead from the top of the entry to `values`."""
        if isinstance(values, dict):
            return {str(name): self._hide_whole_values(value, (*keys, name)) for name, value in values.items()}
        if isinstance(values, tuple | list):
            return [self._hide_whole_values(value, keys) for value in values]
        if not isinstance(values, str):
            return values
        section, key = keys[0], keys[-1]
        if values and key in _PRIVATE_KEYS_BY_SECTION.get(str(section), ()):
            return self._add_token(self._token_keeping_seed_and_py(values), values)
        # If the plan had the wrong name for a column or file of results, an entry records the plan's name as "named"
        # and the actual name as "written". Column names are public, but paths, which start with {out}, are private.
        if keys in (("named",), ("written",)) and values.startswith("{out}"):
            return self._add_token(self._token_keeping_seed_and_py(values), values)
        # The rules below apply only to these three sections. In the others, the keys include the names of models, and a
        # model that the user happened to call "path" must not be taken for a path.
        if section not in ("plan", "code", "commit"):
            return values
        if key in FUNCTION_KEYS and is_function_reference(values):  # The value is `file.py:function`.
            file, name = parse_function_reference(values)
            return f"{self._add_token(self._token_keeping_seed_and_py(file), file)}:{name}"
        if key in _HUB_KEYS and values.startswith(HUB_PREFIX) and "options" not in keys:
            owner, slash, name = values.removeprefix(HUB_PREFIX).rpartition("/")  # The owner is an account or a folder.
            if not owner.strip("."):  # There is no owner, as in "hf:gpt2", or it is just "." or "..".
                return values
            return f"{HUB_PREFIX}{self._add_token(self._plain_token(owner), owner)}{slash}{name}"
        option_keys = keys[3:]  # The keys that follow plan.SECTION.NAME, such as plan.models.resnet.
        # A row filter is at plan.results.MODEL.where for a command's results, and at plan.table.where for a table.
        is_results_filter = option_keys[:1] == ("where",) and keys[1] == "results"
        is_table_filter = keys[: len(_TABLE_FILTER_KEYS)] == _TABLE_FILTER_KEYS
        is_row_filter = is_table_filter or is_results_filter
        is_custom_option = "options" in option_keys or "hub_options" in option_keys
        if key in _PRIVATE_KEYS or keys == _SETTINGS_FILE_KEYS or is_row_filter or is_custom_option:
            return self._add_token(self._token_keeping_seed_and_py(values), values)
        return values

    def _hide_sweep_labels(self, values: Any, private_texts: set[str]) -> Any:
        """Replace private sweep labels, such as the path in `model[runs/a.pt]`, in names, predictions and prose."""

        def hide_label(label: str) -> str:
            file = parse_function_reference(label).file if is_function_reference(label) else label
            is_private = (
                (file in private_texts and looks_like_path(file))
                or is_file_name(file)
                or re.search(ADDRESS_PATTERN, file)
            )
            return (
                self._add_token(self._plain_token(label), label) if is_private and not _TOKEN.search(label) else label
            )

        def hide_labels(match: re.Match[str]) -> str:
            return f"[{', '.join(map(hide_label, match[1].split(', ')))}]"

        if isinstance(values, dict):
            # In a table's options, "task" names a column and "tasks" lists its values. Those values also serve as sweep
            # labels, as in `model[cifar10]`, so they are hidden in the same way.
            if values.get("task") and isinstance(values.get("tasks"), list):
                values = values | {"tasks": [", ".join(map(hide_label, task.split(", "))) for task in values["tasks"]]}
            return {
                self._hide_sweep_labels(name, private_texts): self._hide_sweep_labels(value, private_texts)
                for name, value in values.items()
            }
        if isinstance(values, list):
            return [self._hide_sweep_labels(value, private_texts) for value in values]
        return re.sub(r"\[([^\[\]]+)\]", hide_labels, values) if isinstance(values, str) else values

    def _hide_in_free_text(self, values: Any, pattern: re.Pattern[str]) -> Any:
        """Replace each match of the pattern in the fields that hold free text."""
        if isinstance(values, list):
            return [self._hide_in_free_text(value, pattern) for value in values]
        if not isinstance(values, dict):
            return values
        text_keys = list(_FREE_TEXT_KEYS)
        # The "name" of a data set that is loaded from a file or by a function may be the name of a private file.
        if values.get("path") or values.get("function"):
            text_keys.append("name")
        if values.get("path"):  # The pattern for the lines of a log is public, but may quote a path or a name.
            text_keys.append("line")
        if str(values.get("architecture")).startswith("timm:"):  # A timm architecture may name the author's repository.
            text_keys.append("architecture")
        result = dict(values)
        for key, value in values.items():
            if key in text_keys and isinstance(value, str):
                result[key] = pattern.sub(lambda match: self._add_token(self._plain_token(match[0]), match[0]), value)
            elif key != "options":
                result[key] = self._hide_in_free_text(value, pattern)
        return result
