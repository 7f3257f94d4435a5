"""Put inputs and their changes into the form that the lock stores.

A run may read a million files. The journal lists them all, but a lock is meant to be read by people and attached to a
report. It therefore has a single hash for each folder with many data files. The lock's hashes are also salted,
so that its readers cannot recover a short secret, such as the value of a variable, by hashing guesses.
"""

import itertools
from collections import Counter, defaultdict
from typing import NamedTuple

from hypotest.registration.inputs import UNSET, InputChange, InputKey, LockedInput, salt_digest
from hypotest.runner.inputs.change_detection import ChangedInputs
from hypotest.runner.inputs.journal import InputRecord
from hypotest.runner.inputs.record_builder import UNKNOWN_DIGEST
from hypotest.runner.inputs.state import hash_text

# Limits on the data files that the lock lists one by one: in total, per folder, and among the changes of an amendment.
# Files beyond these limits get one hash for their whole folder.
MAX_LISTED_FILES = 300
MAX_LISTED_IN_FOLDER = 30
MAX_LISTED_CHANGES = 30
_MAX_FOLDER_HASHES = 10
_KINDS_ONLY_IN_JOURNAL = ("absence", "listing", "output")
"""The kinds of input that the lock leaves out: files that were not found, folder listings, and other runs' outputs."""
_SALTED_DIGEST_LENGTH = len(salt_digest("any digest", salt=""))
"""Salted hashes are half as long as plain ones, so the length tells them apart."""


class InputToLock(NamedTuple):
    """An input that is about to be recorded in the lock. Its hash may not be salted yet."""

    key: InputKey
    digest: str
    affects_results: bool
    """Whether the input was used by a run whose results the author could have seen."""


RevisionsByInput = dict[InputToLock, list[str]]
"""Each input, with the revisions for which the lock should record it."""


def to_locked_inputs(revisions_by_input: RevisionsByInput, salt: str) -> tuple[LockedInput, ...]:
    """Return the inputs as a lock entry holds them, sorted and with salted hashes."""
    return tuple(
        LockedInput(
            kind=key.kind,
            name=key.name,
            installed_in=key.installed_in,  # For a package, the Python environment that it belongs to.
            digest=_digest_for_lock(key, digest, salt),
            revisions=tuple(revisions),
            affects_results=affects_results,
        )
        for (key, digest, affects_results), revisions in sorted(revisions_by_input.items())
    )


def to_input_changes(changed: ChangedInputs, salt: str) -> tuple[InputChange, ...]:
    """Return the changes as the lock stores them. Beyond `MAX_LISTED_CHANGES`, they are grouped by folder."""
    # Source code comes first and data files come last.
    keys = sorted(changed, key=lambda key: (not key.is_source_code, key.kind == "file", key))
    digest_pairs = {key: (changed[key].before, changed[key].after) for key in keys[:MAX_LISTED_CHANGES]}
    grouped_keys = keys[MAX_LISTED_CHANGES:]
    folders_before = _group_by_folder({key: changed[key].before for key in grouped_keys})
    folders_after = _group_by_folder({key: changed[key].after for key in grouped_keys})
    digest_pairs |= {key: (folders_before[key], folders_after[key]) for key in folders_before}
    return tuple(
        InputChange(
            kind=key.kind,
            name=key.name,
            before=_digest_for_lock(key, before, salt),
            after=_digest_for_lock(key, after, salt),
        )
        for key, (before, after) in digest_pairs.items()
    )


def summarize_record(record: InputRecord) -> InputRecord:
    """Return the part of a record that a lock lists, with a single hash for each folder of many data files.

    Source code is always listed file by file.
    """
    record = {key: digest for key, digest in record.items() if key.kind not in _KINDS_ONLY_IN_JOURNAL}
    data_files = [key for key in record if key.kind == "file" and not key.is_source_code]
    data_files.sort(key=lambda key: (len(key.name), key))
    files_per_folder = Counter(map(_folder_of, data_files))
    in_small_folders = (key for key in data_files if files_per_folder[_folder_of(key)] <= MAX_LISTED_IN_FOLDER)
    grouped_keys = set(data_files) - set(itertools.islice(in_small_folders, MAX_LISTED_FILES))
    listed_one_by_one = {key: digest for key, digest in record.items() if key not in grouped_keys}
    return listed_one_by_one | _group_by_folder({key: record[key] for key in grouped_keys})


def _digest_for_lock(key: InputKey, digest: str, salt: str) -> str:
    """Salt a hash for the lock, unless it is a package version, a placeholder or already salted."""
    # For a package, `digest` holds its version number instead of a hash. The placeholders stand for a file that changed
    # before it could be hashed (`UNKNOWN_DIGEST`), and for an environment variable that is not set (`UNSET`).
    if key.kind == "package" or len(digest) == _SALTED_DIGEST_LENGTH or digest in (UNKNOWN_DIGEST, UNSET):
        return digest
    return salt_digest(digest, salt)


def _folder_of(key: InputKey) -> str:
    folder, _, _ = key.name.rpartition("/")
    return folder


def _group_by_folder(record: InputRecord) -> InputRecord:
    """Combine the hashes of files into one for each folder, which is an input of the kind "files".

    While there are too many folders, the most deeply nested ones are merged into their parents.
    """
    folder_by_key = {key: _folder_of(key) for key in record}
    while len(set(folder_by_key.values())) > _MAX_FOLDER_HASHES:
        most_slashes = max(folder.count("/") for folder in folder_by_key.values())
        if not most_slashes:
            break
        # The deepest folders have `most_slashes + 1` parts, so only they lose their last part.
        folder_by_key = {key: "/".join(folder.split("/")[:most_slashes]) for key, folder in folder_by_key.items()}
    files_by_folder: dict[str, InputRecord] = defaultdict(dict)
    for key in sorted(record):
        files_by_folder[folder_by_key[key]][key] = record[key]
    return {
        InputKey("files", f"{folder or '.'}/"): hash_folder_contents(files) for folder, files in files_by_folder.items()
    }


def hash_folder_contents(files: InputRecord) -> str:
    """Return the hash of an input of the kind "files", from the names and hashes of the files that it covers."""
    return hash_text("\n".join(f"{key.name}\0{files[key]}" for key in sorted(files)))
