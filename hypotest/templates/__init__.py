"""Commented plans that run, for `hypotest new`."""

import json
from importlib import resources
from pathlib import Path

from hypotest.plan import json_schema
from hypotest.spec.errors import InputError, suggest

DEFAULT = "swaps"


def files_for(name: str, plan: Path) -> dict[Path, str]:
    """The text of each file that the template `name` needs, if its plan is to be `plan`."""
    files = {file.name: file for file in resources.files(__name__).iterdir()}
    names = sorted(file.removesuffix(".yaml") for file in files if file.endswith(".yaml"))
    if name not in names:
        raise InputError(f'there is no template "{name}".', suggest(name, names, "The templates are"))
    text = f"# yaml-language-server: $schema={json_schema.FILE}\n" + files[f"{name}.yaml"].read_text(encoding="utf-8")
    if f"{name}.csv" not in files:
        return {plan: text}
    table = plan.with_suffix(".csv")
    return {
        plan: text.replace(f'"{name}.csv"', json.dumps(table.name, ensure_ascii=False)),
        table: files[f"{name}.csv"].read_text(encoding="utf-8"),
    }
