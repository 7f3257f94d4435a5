"""List the versions of the libraries with which a study's networks are trained and measured."""

import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

import numpy as np
import torch

from hypotest.plan.schema import Plan
from hypotest.version import __version__

_LIBRARIES = {"hf": "transformers", "timm": "timm", "torchvision": "torchvision"}
"""Maps the prefix of an architecture's or tokenizer's name, such as `hf` in `hf:gpt2`, to its library."""


def get_library_versions(plan: Plan) -> dict[str, str]:
    """Return the versions of hypotest, Python, torch, NumPy and any model library that the plan uses."""
    versions = {"hypotest": __version__, "python": platform.python_version()}
    versions |= {"torch": str(torch.__version__), "numpy": np.__version__}
    identifiers = (name for model in plan.models.values() for name in (model.architecture, model.data.tokenizer or ""))
    for prefix in sorted({name.partition(":")[0] for name in identifiers} & _LIBRARIES.keys()):
        with suppress(PackageNotFoundError):
            versions[_LIBRARIES[prefix]] = version(_LIBRARIES[prefix])
    return versions
