"""Observe what each run depends on, and detect when that changes.

A run's *inputs* are the files that it read, the environment variables and programs that it used, and the versions of
the packages that it imported. Its *record* maps each input to a hash. A *revision* identifies one state of all the
inputs of a command or Python file. An *event* is one observed action, such as opening a file. Commands and
user-defined functions differ only in how their events are collected.
docs/reference/inputs.md gives the rules for users.

Collecting events:
    `events` defines the events, and has the hooks that run inside a Python process. `startup` installs them.
    `syscalls` traces a command's whole process tree on Linux.
    `function_observer` observes user-defined functions, which run in hypotest's own process.

Turning events into a record:
    `record_builder` builds the record. It uses `project` to classify and name paths, `declarations` for the inputs that
        the plan lists, `packages` for installed code, `variables` for environment variables, and `output_history` for
        files that another run wrote.

Detecting changes:
    `state` computes each input's current hash, and caches the hashes of files.
    `journal` keeps the records in the store, and `run_recorder` is each process's interface to the journal.
    `change_detection` compares the hashes in the lock and the journal with the current ones.
    `snapshot` notices if a file was edited after the plan was locked, but before any run first read it.

Recording inputs in the lock:
    `revisions` decides whether a command or Python file needs a new revision.
    `lock_summaries` prepares the hashes for the lock. It salts them, so that a reader cannot guess a short value from
        its hash, and it gives a folder of many files one hash.
    `tracker` is the interface through which a study uses all of the above. Start reading there.
"""
