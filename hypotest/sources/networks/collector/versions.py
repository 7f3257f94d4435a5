"""The versions of the libraries that a study's networks were made and measured with."""

import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

import numpy as np
import torch

from hypotest.plan.schema import Plan
from hypotest.version import __version__

_LIBRARIES = {"hf": "transformers", "timm": "timm", "torchvision": "torchvision"}


def library_versions(plan: Plan) -> dict[str, str]:
    found = {"hypotest": __version__, "python": platform.python_version()}
    found |= {"torch": str(torch.__version__), "numpy": np.__version__}
    named = (name for model in plan.models.values() for name in (model.architecture, model.data.tokenizer or ""))
    for prefix in sorted({name.partition(":")[0] for name in named} & _LIBRARIES.keys()):
        with suppress(PackageNotFoundError):
            found[_LIBRARIES[prefix]] = version(_LIBRARIES[prefix])
    return found
