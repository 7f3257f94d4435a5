"""Replace the texts that could identify a plan's author with salted hashes, and restore them.

In a lock's hash chain, each private text is replaced by a *token* of the form `sealed:<SHA-256 of salt and text>`. The
salt and the texts are stored outside the chain. Removing them gives an anonymous lock that a reviewer can still verify.
"""

import hashlib
import re
from dataclasses import dataclass, field
from pathlib import PureWindowsPath
from typing import Any

from hypotest.plan.schema import WITHHELD
from hypotest.registration.privacy import ADDRESS_PATTERN, is_file_name, looks_like_path, whole_word_patterns
from hypotest.registration.user_code import FUNCTION_KEYS
from hypotest.spec.data import HUB_PREFIX
from hypotest.spec.functions import is_function_reference, parse_function_reference

_PRIVATE_KEYS = ("path", "checkpoint", "commit", "command", "code", "inputs")
_PRIVATE_KEYS_BY_SECTION = {
    "inputs": ("name", "origin"),
    "input_changes": ("name",),
    "out": ("out",),
}
"""The keys with private values in the sections of an entry other than the plan and its code."""
# The options that may name a repository on the Hugging Face Hub.
_HUB_KEYS = ("architecture", "tokenizer", "labels_of")
_FREE_TEXT_KEYS = ("title", "known", "null", "alternative", "reason")
_TOKEN = re.compile(r"sealed:([0-9a-f]{64})")
_ROW_FILTER = ("plan", "table", "where")  # A filter on a table's rows may contain a user's name.


@dataclass
class PrivateTexts:
    """A salt, and the private text behind each known token."""

    salt: str
    texts: dict[str, str] = field(default_factory=dict)

    def token_matches(self, token: str, text: str) -> bool:
        """Return whether a token is the salted hash of this text."""
        return token in (self._token_with_suffix(text), self._plain_token(text))

    def hide(self, entry: dict[str, Any], private_pattern: str) -> tuple[dict[str, Any], dict[str, str]]:
        """Return a copy of the entry with tokens in place of its private texts, and the text behind each token.

        Values such as paths and commands are replaced whole. In free text, only known paths and the matches of
        `private_pattern` are replaced, so that a reviewer can read the rest.
        """
        added = PrivateTexts(self.salt)
        entry = added._hide_whole_values(entry)
        known_texts = {*self.texts.values(), *added.texts.values()}
        file_names = filter(is_file_name, (PureWindowsPath(text).name for text in known_texts))
        path_patterns = whole_word_patterns({*filter(looks_like_path, known_texts), *file_names})
        entry = added._hide_in_free_text(entry, re.compile("|".join([private_pattern, *path_patterns])))
        return added._hide_sweep_labels(entry, {*self.texts.values(), *added.texts.values()}), added.texts

    def restore(self, values: Any) -> Any:
        """Reverse `hide`. A token whose text is unknown becomes `withheld-` and a few digits."""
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

    def _token_with_suffix(self, text: str) -> str:
        """Return a token that keeps the `{seed}` placeholder and the `.py` suffix of the text.

        An anonymous plan must mean the same as the original. Whether a path varies with the seed decides which trials
        are identical, and `file.py:function` must still parse as a function.
        """
        token = self._plain_token(text)
        if "{seed}" in text:
            token += "/{seed}"
        if text.endswith(".py"):
            token += ".py"
        return token

    def _remember(self, token: str, text: str) -> str:
        self.texts[token] = text
        return token

    def _hide_whole_values(self, values: Any, keys: tuple[object, ...] = ()) -> Any:
        """Replace the values that are private as a whole. `keys` is the path from the entry's root to `values`."""
        if isinstance(values, dict):
            return {str(name): self._hide_whole_values(value, (*keys, name)) for name, value in values.items()}
        if isinstance(values, tuple | list):
            return [self._hide_whole_values(value, keys) for value in values]
        if not isinstance(values, str):
            return values
        section, key = keys[0], keys[-1]
        if values and key in _PRIVATE_KEYS_BY_SECTION.get(str(section), ()):
            return self._remember(self._token_with_suffix(values), values)
        # The entry that records a misnamed result has the fields `named` and `written`. A file there, which starts with
        # {out}, is private, but a column name is not.
        if keys in (("named",), ("written",)) and values.startswith("{out}"):
            return self._remember(self._token_with_suffix(values), values)
        # In other sections, the keys are names that the user chose, not options.
        if section not in ("plan", "code", "commit"):
            return values
        if key in FUNCTION_KEYS and is_function_reference(values):
            file, name = parse_function_reference(values)
            return f"{self._remember(self._token_with_suffix(file), file)}:{name}"
        if key in _HUB_KEYS and values.startswith(HUB_PREFIX) and "options" not in keys:
            owner, slash, name = values.removeprefix(HUB_PREFIX).rpartition("/")  # The owner is an account or a folder.
            if not owner.strip("."):
                return values
            return f"{HUB_PREFIX}{self._remember(self._plain_token(owner), owner)}{slash}{name}"
        is_results_filter = len(keys) > 3 and keys[1] == "results" and keys[3] == "where"  # plan.results.MODEL.where
        is_table_filter = keys[: len(_ROW_FILTER)] == _ROW_FILTER
        option_keys = keys[3:]  # What follows plan.SECTION.NAME, where NAME is the user's choice and no option.
        is_custom_option = "options" in option_keys or "hub_options" in option_keys
        if key in _PRIVATE_KEYS or is_table_filter or is_results_filter or is_custom_option:
            return self._remember(self._token_with_suffix(values), values)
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
            return self._remember(self._plain_token(label), label) if is_private and not _TOKEN.search(label) else label

        def hide_labels(match: re.Match[str]) -> str:
            return f"[{', '.join(map(hide_label, match[1].split(', ')))}]"

        if isinstance(values, dict):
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
        # Something that is loaded from a file or by a function may be named after it.
        if values.get("path") or values.get("function"):
            text_keys.append("name")
        if str(values.get("architecture")).startswith("timm:"):  # A timm architecture may name the author's repository.
            text_keys.append("architecture")
        result = dict(values)
        for key, value in values.items():
            if key in text_keys and isinstance(value, str):
                result[key] = pattern.sub(lambda match: self._remember(self._plain_token(match[0]), match[0]), value)
            elif key != "options":
                result[key] = self._hide_in_free_text(value, pattern)
        return result
