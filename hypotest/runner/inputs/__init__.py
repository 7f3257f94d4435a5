"""Observe what each run depends on, and notice when that changes.

A run's *inputs* are the files that it read, the environment variables and programs that it used, and the versions of
the packages that it imported. Its *record* maps each input to a digest. Commands and users' functions differ only in
how their events are collected; everything after that is shared. docs/inputs.md gives the rules for users.

Collecting events:
    `events` defines them, and has the hooks that run inside a Python process.
    `syscalls` traces a command's whole process tree on Linux.
    `functions` observes the user's functions, which run inside hypotest's own process.

From events to a record:
    `records` builds it, with `project` to sort and name paths, `declared` for what the plan lists, `packages` for
    installed code, and `outputs` for files that another run wrote.

Noticing changes:
    `state` gives each input's current digest, with `fingerprints` as its cache.
    `journal` stores the records beside the trials.
    `tracker` compares the lock and the journal with the current state. Start reading there.
"""
