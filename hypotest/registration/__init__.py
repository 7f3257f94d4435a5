"""Preregistration: the lock file of a plan, and the status that each hypothesis gets from it.

A lock is an append-only log of a plan's versions and runs. The order of its entries shows whether a hypothesis was
written down before its results could be seen. Start with `lock` and `entries`.

The lock:
    `lock` reads the file, checks its hash chain and appends to it.
    `entries` defines the entries. `inputs` and `user_code` define how they record inputs and the plan's Python files.
    `migration` converts entries that were written in older formats.
    `timestamps` has an outside authority sign a version, as proof of its date.
    `workspace` ties a plan file to its lock and its output folders.

Conclusions that are drawn from a lock:
    `status` decides which hypotheses are confirmatory.
    `known_results` makes a hypothesis retrospective if any version said that its result was known.
    `recorded_verdicts` looks up the verdicts of earlier runs.
    `changes` lists the differences between two versions.

Keeping private text out of published files:
    `anonymization` finds text that could identify the author, and replaces it with salted hashes.
    `credentials` finds API keys and passwords.
"""
