"""Runnable, commented example plans, which `hypotest new` copies for the user.

A template is a file `NAME.yaml` in this package. It may come with data or a script in `NAME.csv`, `NAME.jsonl` or
`NAME.py`.
"""

import json
from importlib import resources
from pathlib import Path

from hypotest.plan import json_schema
from hypotest.spec.errors import InputError, suggest_choices

DEFAULT_TEMPLATE = "swaps"
SCHEMA_COMMENT = f"# yaml-language-server: $schema={json_schema.SCHEMA_FILE_NAME}\n"
"""The first line of a new plan, which tells editors where to find the JSON Schema."""


def render_template(name: str, plan: Path) -> dict[Path, str]:
    """Return the files to write for a new plan.

    Args:
        name: The template's name.
        plan: The path of the new plan. Accompanying files get the same name with their own suffix.

    Returns:
        The text of each file, by path.

    Raises:
        InputError: If there is no such template.
    """
    files = {file.name: file for file in resources.files(__name__).iterdir()}
    names = sorted(file.removesuffix(".yaml") for file in files if file.endswith(".yaml"))
    if name not in names:
        raise InputError(
            f'there is no template "{name}".',
            suggest_choices(name, names, "The templates are"),
            code="unknown_template",
        )
    text = SCHEMA_COMMENT + files[f"{name}.yaml"].read_text(encoding="utf-8")
    extra_files = {}
    for suffix in (".csv", ".jsonl", ".py"):
        if name + suffix in files:
            target = plan.with_suffix(suffix)
            # Make the plan refer to the copy by its new name. A JSON string is also a valid quoted YAML string.
            text = text.replace(f'"{name}{suffix}"', json.dumps(target.name, ensure_ascii=False))
            extra_files[target] = files[name + suffix].read_text(encoding="utf-8")
    return {plan: text, **extra_files}
