"""The versions of the libraries that a study's networks were made and measured with."""

import platform
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import numpy as np
import torch

from hypotest.plan.schema import Plan
from hypotest.registration.code import covered, functions_with_options
from hypotest.runner.libraries import library_versions
from hypotest.spec.functions import function_of
from hypotest.version import __version__

_LIBRARIES = {"hf": "transformers", "timm": "timm", "torchvision": "torchvision"}


def versions_for(plan: Plan, file_of: Callable[[str], Path]) -> dict[str, str]:
    found = {"hypotest": __version__, "python": platform.python_version()}
    found |= {"torch": str(torch.__version__), "numpy": np.__version__}
    named = (name for model in plan.models.values() for name in (model.architecture, model.data.tokenizer or ""))
    for prefix in sorted({name.partition(":")[0] for name in named} & _LIBRARIES.keys()):
        with suppress(PackageNotFoundError):
            found[_LIBRARIES[prefix]] = version(_LIBRARIES[prefix])
    paths = {function_of(function).file for _, function, _ in functions_with_options(plan)}
    files = (file for path in paths for file in covered(file_of(path)))
    return found | library_versions(files, Path(sys.executable), found)
