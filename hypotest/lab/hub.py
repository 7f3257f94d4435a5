"""What comes with a transformers model, from the Hugging Face Hub or a folder. No code that comes with it is run."""

import importlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from hypotest.lab.functions import Locate
from hypotest.lab.memory import is_out_of_memory
from hypotest.spec.data import HUB, HUB_OPTIONS
from hypotest.spec.errors import HypotestError, InputError

_REMEDY = (
    "Check the name, and that it can be downloaded or is in the cache. A folder's path starts at the plan's folder."
)


class Repository:
    """`written` is `hf:NAME`. A folder of that name beside the plan comes before the Hub.

    Of the model's `options`, those such as `revision` and `subfolder` apply to every file that is loaded.
    """

    def __init__(self, written: str, locate: Locate, options: Mapping[str, Any] | None = None) -> None:
        self.written, name = written, written.removeprefix(HUB)
        self._name = str(folder) if (folder := locate(name)).is_dir() else name
        if self._name == name and not folder.is_dir() and name.startswith((".", "/", "~", "$")):
            raise InputError(f"the model's folder {folder} does not exist.", "Paths start at the plan's folder.")
        self._place = {key: value for key, value in (options or {}).items() if key in HUB_OPTIONS}
        if "revision" in self._place:
            self._place["revision"] = str(self._place["revision"])
            if folder.is_dir():
                remedy = 'Remove "revision", and name the folder that holds those weights.'
                raise InputError(f"{written} is a folder, which has no revisions.", remedy)

    @cached_property
    def config(self) -> Any:
        return self.load("AutoConfig")

    @property
    def is_causal(self) -> bool:
        """Whether it was published as a model that predicts the next token."""
        names = self.config.architectures or ()
        if not any(name.endswith("ForConditionalGeneration") for name in names):
            return any(name.endswith(("ForCausalLM", "LMHeadModel", "WithLMHead")) for name in names)
        # Decoders that also take images, such as Gemma 3, have that name too, as do encoder-decoders such as BART.
        with self.loading() as transformers:
            return type(self.config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not self.config.is_encoder_decoder

    def require_scorable_outputs(self) -> None:
        """Refuse a model that generates from an encoder's output, which would otherwise be taken for a classifier."""
        generators = [name for name in self.config.architectures or () if name.endswith("ForConditionalGeneration")]
        if generators and not self.is_causal:
            problem = f"{self.written} is a {generators[0]}, which is neither a classifier nor a causal language model."
            raise InputError(problem, "Evaluate it with a script of your own, as a model with a command.")

    def load(self, loader: str, **options: Any) -> Any:
        with self.loading() as transformers:
            return getattr(transformers, loader).from_pretrained(
                self._name, **self._place | options | {"trust_remote_code": False}
            )

    def settings(self, file: str) -> dict[str, Any]:
        """The values in one of its JSON files, or none if it lacks the file."""
        with self.loading() as transformers:
            path = transformers.utils.cached_file(
                self._name, file, **self._place, _raise_exceptions_for_missing_entries=False
            )
            return dict(json.loads(Path(path).read_bytes())) if path else {}

    @property
    def revision(self) -> str:
        """The commit on the Hub that its files are from. A folder has none."""
        with self.loading() as transformers:
            folders = Path(transformers.utils.cached_file(self._name, "config.json", **self._place)).parents
        return next((folder.name for folder in folders if folder.parent.name == "snapshots"), "")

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
