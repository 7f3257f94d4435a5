"""Commented plans that run, for `hypotest new`."""

from importlib import resources

from hypotest.spec.errors import InputError, suggest

DEFAULT = "swaps"


def template_text(name: str) -> str:
    files = {
        file.name.removesuffix(".yaml"): file
        for file in resources.files(__name__).iterdir()
        if file.name.endswith(".yaml")
    }
    if name not in files:
        raise InputError(f'there is no template "{name}".', suggest(name, sorted(files), "The templates are"))
    return files[name].read_text(encoding="utf-8")
