"""Salted hashes that stand, in a lock's chain, for the texts that could identify its author."""

import hashlib
import re
from dataclasses import dataclass, field
from pathlib import PureWindowsPath
from typing import Any

from hypotest.plan.schema import WITHHELD
from hypotest.registration.code import FUNCTION_KEYS
from hypotest.registration.privacy import ADDRESSES, alone, is_file_name, looks_like_path
from hypotest.spec.data import HUB
from hypotest.spec.functions import function_of, is_function

_IDENTIFYING = ("path", "checkpoint", "commit", "command", "code", "inputs")
_SEALED_BY_SECTION = {
    "inputs": ("name", "origin"),
    "input_changes": ("name",),
    "out": ("out",),
}
"""For the parts of an entry outside the plan and its code, the keys whose values are sealed."""
_HUB_KEYS = ("architecture", "tokenizer", "labels_of")
_PROSE = ("title", "known", "null", "alternative", "reason")
_SEAL = re.compile(r"sealed:([0-9a-f]{64})")
_ROW_FILTER = ("plan", "table", "where")  # may pick the rows of one user


@dataclass
class Seals:
    """`texts` holds what each known seal stands for."""

    salt: str
    texts: dict[str, str] = field(default_factory=dict)

    def fits(self, seal: str, text: str) -> bool:
        return seal in (self._marked(text), self._bare(text))

    def close(self, entry: dict[str, Any], private: str) -> tuple[dict[str, Any], dict[str, str]]:
        """The entry with seals in it, and their texts.

        Paths and the like are sealed whole. In free text, only the known paths and the matches of the pattern
        `private` are, and the rest stays open to a reviewer.
        """
        new = Seals(self.salt)
        entry = new._close_values(entry)
        known = {*self.texts.values(), *new.texts.values()}
        names = filter(is_file_name, (PureWindowsPath(text).name for text in known))
        paths = alone({*filter(looks_like_path, known), *names})
        entry = new._close_matches(entry, re.compile("|".join([private, *paths])))
        return new._close_names(entry, {*self.texts.values(), *new.texts.values()}), new.texts

    def open(self, values: Any) -> Any:
        """The reverse of `close`. A seal whose text is unknown reads as `withheld-` and a few digits."""
        if isinstance(values, dict):
            return {self.open(name): self.open(value) for name, value in values.items()}
        if isinstance(values, list):
            return [self.open(value) for value in values]
        if not isinstance(values, str):
            return values
        file, _, name = values.rpartition(":")
        if file in self.texts:
            return f"{self.texts[file]}:{name}"
        if values in self.texts:
            return self.texts[values]
        return _SEAL.sub(lambda seal: self.texts.get(seal[0], f"{WITHHELD}-{seal[1][:8]}"), values)

    def _bare(self, text: str) -> str:
        return f"sealed:{hashlib.sha256((self.salt + text).encode()).hexdigest()}"

    def _marked(self, text: str) -> str:
        """Whether a path varies with the seed decides what a trial is, and a function must still read as one."""
        return self._bare(text) + ("/{seed}" if "{seed}" in text else "") + (".py" if text.endswith(".py") else "")

    def _kept(self, seal: str, text: str) -> str:
        self.texts[seal] = text
        return seal

    def _close_values(self, values: Any, keys: tuple[object, ...] = ()) -> Any:
        if isinstance(values, dict):
            return {str(name): self._close_values(value, (*keys, name)) for name, value in values.items()}
        if isinstance(values, tuple | list):
            return [self._close_values(value, keys) for value in values]
        if not isinstance(values, str):
            return values
        if values and keys[-1] in _SEALED_BY_SECTION.get(str(keys[0]), ()):
            return self._kept(self._marked(values), values)
        if keys in (("named",), ("written",)) and values.startswith("{out}"):  # A column's name stays open.
            return self._kept(self._marked(values), values)
        if keys[0] not in ("plan", "code", "commit"):  # other keys are the user's names
            return values
        if keys[-1] in FUNCTION_KEYS and is_function(values):
            file, name = function_of(values)
            return f"{self._kept(self._marked(file), file)}:{name}"
        if keys[-1] in _HUB_KEYS and values.startswith(HUB) and "options" not in keys:
            owner, slash, name = values.removeprefix(HUB).rpartition("/")  # an account, or a folder
            return f"{HUB}{self._kept(self._bare(owner), owner)}{slash}{name}" if owner.strip(".") else values
        if (
            keys[-1] in _IDENTIFYING
            or keys[:3] == _ROW_FILTER
            or keys[1:4:2] == ("results", "where")
            or "options" in keys[3:]
            or "hub_options" in keys[3:]
        ):
            return self._kept(self._marked(values), values)
        return values

    def _close_names(self, values: Any, sealed: set[str]) -> Any:
        """A sweep over paths has them as its labels, which then stand in names, predictions and prose."""

        def closed(label: str) -> str:
            file = function_of(label).file if is_function(label) else label
            is_private = (file in sealed and looks_like_path(file)) or is_file_name(file) or re.search(ADDRESSES, file)
            return self._kept(self._bare(label), label) if is_private and not _SEAL.search(label) else label

        def labels(match: re.Match[str]) -> str:
            return f"[{', '.join(map(closed, match[1].split(', ')))}]"

        if isinstance(values, dict):
            return {self._close_names(name, sealed): self._close_names(value, sealed) for name, value in values.items()}
        if isinstance(values, list):
            return [self._close_names(value, sealed) for value in values]
        return re.sub(r"\[([^\[\]]+)\]", labels, values) if isinstance(values, str) else values

    def _close_matches(self, values: Any, pattern: re.Pattern[str]) -> Any:
        if isinstance(values, list):
            return [self._close_matches(value, pattern) for value in values]
        if not isinstance(values, dict):
            return values
        free = [*_PROSE, "name"] if values.get("path") or values.get("function") else [*_PROSE]
        if str(values.get("architecture")).startswith("timm:"):  # it may name a repository
            free.append("architecture")
        closed = dict(values)
        for key, value in values.items():
            if key in free and isinstance(value, str):
                closed[key] = pattern.sub(lambda match: self._kept(self._bare(match[0]), match[0]), value)
            elif key != "options":
                closed[key] = self._close_matches(value, pattern)
        return closed
