"""Decide which environment variables are a run's inputs."""

import os
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from hypotest.registration.credentials import is_credential_name
from hypotest.registration.inputs import SOURCE_SUFFIXES

_UNTRACKED_VARIABLE = re.compile(
    # Schedulers and launchers
    r"(?:SLURM|SBATCH|SRUN|SUBMITIT|PBS|LSB|LSF|SGE|OMPI|PMIX?|TORCHELASTIC|MASTER)_\w*|JOB_ID|JOB_NAME"
    r"|(?:LOCAL_|GROUP_|ROLE_|NODE_)?(?:RANK|WORLD_SIZE)"
    # Devices and threads
    r"|(?:CUDA|NVIDIA|NCCL|ROCR|HIP|OMP|GOMP|KMP|MKL|OPENBLAS|CUBLAS)_\w*|GPU_DEVICE_ORDINAL|PYTORCH_CUDA_ALLOC_CONF"
    # The login session. PATH is not tracked, because the programs that are run from it are recorded instead.
    r"|PATH|LD_LIBRARY_PATH|HOME|USERPROFILE|(?:OLD)?PWD|TMPDIR|TE?MP|HOSTNAME|SHELL|SHLVL|_|TERM\w*|COLUMNS|LINES"
    r"|DISPLAY|(?:SSH|XDG|LC|TMUX|VSCODE|CONDA|HYPOTEST|DBUS)(?:_\w*)?|LANG(?:UAGE)?|VIRTUAL_ENV\w*|PYTHON\w*"
    r"|(?i:(?:https?|all|no)_proxy)"
)
_SCANNED_SUFFIXES = (*SOURCE_SUFFIXES, ".yaml", ".yml", ".toml", ".gin", ".conf", ".env", ".mk", "makefile")
_VARIABLE_REFERENCE = re.compile(
    r"""\$[{(]?!?([A-Z_][A-Z0-9_]*)|(?i:env\w*(?:\.get|\.var|::var)?)[(\[{.:]+["']?([A-Z_]\w*)"""
)
"""Matches a reference to an environment variable.

The first group captures the name in `$NAME`, `${NAME}`, Make's `$(NAME)` or Bash's indirect `${!NAME}`. The second
captures the name in a lookup such as `getenv("NAME")`.
"""
_QUOTED_NAME = re.compile(r"""["']([A-Z][A-Z0-9_]+)["']""")
_COMMENT_LINE = re.compile(r"(?m)^\s*#.*")
_MAX_SCANNED_BYTES = 1_000_000


def is_tracked_variable(variable: str) -> bool:
    """Return whether a variable can be an input. Those for schedulers, devices, sessions and credentials cannot."""
    return not _UNTRACKED_VARIABLE.fullmatch(variable) and not is_credential_name(variable)


def find_mentioned_variables(
    paths: Iterable[str], environment: Mapping[str, str], *, python_lookups_recorded: bool
) -> set[str]:
    """Return the environment variables that these scripts and configuration files refer to.

    hypotest cannot observe which variables a shell or R script reads, or which ones a library such as click reads on
    the user's behalf. The files that the run read must name those variables, however, so their text is searched.

    The search finds references such as `$NAME` and `getenv("NAME")`. It also finds quoted names of variables in
    `environment`, such as "MYAPP_LR", which the code may have passed to a library.

    If the lookups that Python code made in `os.environ` were recorded during the run, Python files are searched only
    for quoted names.
    """
    names = set[str]()
    for path in paths:
        text = ""
        with suppress(OSError):
            is_small = os.path.getsize(path) <= _MAX_SCANNED_BYTES
            if is_small and (path.lower().endswith(_SCANNED_SUFFIXES) or _has_shebang(path)):
                text = _COMMENT_LINE.sub("", Path(path).read_text("utf-8", errors="replace"))
        if not (python_lookups_recorded and path.endswith(".py")):
            names.update(after_dollar or looked_up for after_dollar, looked_up in _VARIABLE_REFERENCE.findall(text))
        for quoted in set(_QUOTED_NAME.findall(text)):
            is_prefix = quoted.endswith("_")  # Such as "MYAPP_", to which the code appends the rest of the name.
            names.update(name for name in environment if name == quoted or (is_prefix and name.startswith(quoted)))
    return names


def _has_shebang(path: str) -> bool:
    with open(path, "rb") as file:
        return file.read(2) == b"#!"
