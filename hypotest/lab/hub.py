"""What comes with a transformers model, from the Hugging Face Hub or a folder. No code that comes with it is run."""

import importlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from hypotest.lab.functions import Locate
from hypotest.lab.memory import is_out_of_memory
from hypotest.spec.data import HUB
from hypotest.spec.errors import HypotestError, InputError

_REMEDY = (
    "Check the name, and that it can be downloaded or is in the cache. A folder's path starts at the plan's folder."
)


class Repository:
    """`written` is `hf:NAME`. A folder of that name beside the plan comes before the Hub."""

    def __init__(self, written: str, locate: Locate) -> None:
        self.written, name = written, written.removeprefix(HUB)
        self._name = str(folder) if (folder := locate(name)).is_dir() else name
        if self._name == name and not folder.is_dir() and name.startswith((".", "/", "~", "$")):
            raise InputError(f"the model's folder {folder} does not exist.", "Paths start at the plan's folder.")

    @cached_property
    def config(self) -> Any:
        return self.load("AutoConfig")

    @property
    def is_causal(self) -> bool:
        """Whether it was published as a model that predicts the next token."""
        return any(name.endswith(("ForCausalLM", "LMHeadModel")) for name in self.config.architectures or ())

    def load(self, loader: str, **options: Any) -> Any:
        with self.loading() as transformers:
            return getattr(transformers, loader).from_pretrained(self._name, **options | {"trust_remote_code": False})

    def settings(self, file: str) -> dict[str, Any]:
        """The values in one of its JSON files, or none if it lacks the file."""
        with self.loading() as transformers:
            path = transformers.utils.cached_file(self._name, file, _raise_exceptions_for_missing_entries=False)
            return dict(json.loads(Path(path).read_bytes())) if path else {}

    @property
    def revision(self) -> str:
        """The commit on the Hub that its files are from. A folder has none."""
        with self.loading() as transformers:
            folder = Path(transformers.utils.cached_file(self._name, "config.json")).parent
        return folder.name if folder.parent.name == "snapshots" else ""

    @contextmanager
    def loading(self) -> Iterator[Any]:
        """Gives the library, keeps its progress bars and advice off the screen, and words its errors."""
        try:
            transformers = importlib.import_module("transformers")
        except ModuleNotFoundError as error:
            remedy = "Install it where hypotest is: pip install transformers."
            raise InputError(f"{self.written} needs transformers, which is not installed.", remedy) from error
        logging = transformers.logging
        verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            yield transformers
        except Exception as error:
            if isinstance(error, HypotestError) or is_out_of_memory(error):
                raise
            if "trust_remote_code" in str(error):
                problem = f"{self.written} comes with code of its own, which hypotest never runs."
                raise InputError(problem, 'If you trust it, load it in a function: "file.py:function".') from error
            reason = str(error).strip().partition("\n")[0]
            raise InputError(f"{self.written} cannot be loaded: {reason}", _REMEDY) from error
        finally:
            logging.set_verbosity(verbosity)
            if had_bars:
                logging.enable_progress_bar()
