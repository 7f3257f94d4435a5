"""The versions of the installed libraries that the user's code imports."""

import ast
import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from hypotest.registration.code import parsed
from hypotest.registration.lock import Version
from hypotest.runner.commands.environment import expanded, is_python, program
from hypotest.runner.commands.following import imported_names
from hypotest.spec.errors import InputError

_ASK = """
import importlib.metadata as m, json, platform, sys
owners = m.packages_distributions()
found = {owner: m.version(owner) for name in sys.argv[1:] for owner in owners.get(name, ())}
print("\\0" + json.dumps({"python": platform.python_version(), **found}))
"""


def library_versions(files: Iterable[Path], python: Path, known: Collection[str] = ()) -> dict[str, str]:
    """As that interpreter has them, with its own version. There are none if the files import no further library."""
    names, own = set[str](), set[str]()
    for file in files:
        own |= {file.stem, file.parent.name}
        with suppress(OSError, InputError):
            names.update(
                imported_names(list(ast.walk(parsed(file.read_bytes(), file)))) if file.suffix == ".py" else ()
            )
    if names := names - own - sys.stdlib_module_names - set(known):
        with suppress(OSError, ValueError, subprocess.SubprocessError):
            command = [str(python), "-c", _ASK, *sorted(names)]
            done = subprocess.run(command, capture_output=True, timeout=60, stdin=subprocess.DEVNULL)
            return dict(json.loads(done.stdout.rpartition(b"\0")[2]))
    return {}


def command_versions(version: Version, folder: Path) -> dict[str, str]:
    """Those of the commands that start with a Python. Behind a wrapper, the environment may be any."""
    files, found = defaultdict[Path, set[Path]](set), defaultdict[str, set[str]](set)
    for scripts in version.scripts:
        for command, _, seeds in (version.plan.all_commands[model] for model in scripts.models):
            start = expanded(command.arguments(seeds[0], "")[0])
            if is_python(start) and (python := program(start, folder)):
                files[python] |= {folder / file.path for file in scripts.files}
    for python, own in files.items():
        for name, number in library_versions(own, python).items():
            found[name].add(number)
    return {name: " and ".join(sorted(numbers)) for name, numbers in found.items()}
