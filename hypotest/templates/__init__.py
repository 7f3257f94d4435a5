"""Commented plans that run, for `hypotest new`."""

import json
from importlib import resources
from pathlib import Path

from hypotest.plan import json_schema
from hypotest.spec.errors import InputError, suggest

DEFAULT = "swaps"
FIRST_LINE = f"# yaml-language-server: $schema={json_schema.FILE}\n"


def files_for(name: str, plan: Path) -> dict[Path, str]:
    """The text of each file that the template `name` needs, if its plan is to be `plan`."""
    files = {file.name: file for file in resources.files(__name__).iterdir()}
    names = sorted(file.removesuffix(".yaml") for file in files if file.endswith(".yaml"))
    if name not in names:
        raise InputError(f'there is no template "{name}".', suggest(name, names, "The templates are"))
    text, beside = FIRST_LINE + files[f"{name}.yaml"].read_text(encoding="utf-8"), {}
    for suffix in (suffix for suffix in (".csv", ".jsonl", ".py") if name + suffix in files):
        own = plan.with_suffix(suffix)
        text = text.replace(f'"{name}{suffix}"', json.dumps(own.name, ensure_ascii=False))
        beside[own] = files[name + suffix].read_text(encoding="utf-8")
    return {plan: text, **beside}
