"""Load the files of a transformers model from the Hugging Face Hub or from a folder.

Code that is published with a model is never run.
"""

import importlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from hypotest.lab.functions import PathResolver
from hypotest.lab.memory import is_out_of_memory
from hypotest.spec.data import HUB_OPTIONS, HUB_PREFIX
from hypotest.spec.errors import HypotestError, InputError

_LOAD_REMEDY = (
    "Check the name, and that it can be downloaded or is in the cache. A folder's path starts at the plan's folder."
)


class HubRepository:
    """The files of one transformers model.

    Args:
        reference: The model as the plan names it, `hf:NAME`. A folder of that name next to the plan takes precedence
            over the Hub.
        locate: Resolves paths relative to the plan.
        options: The model's options. Those in `HUB_OPTIONS`, such as `revision` and `subfolder`, apply to every file.
    """

    def __init__(self, reference: str, locate: PathResolver, options: Mapping[str, Any] | None = None) -> None:
        self.reference = reference
        name = reference.removeprefix(HUB_PREFIX)
        folder = locate(name)
        self._name = str(folder) if folder.is_dir() else name
        looks_like_path = name.startswith((".", "/", "~", "$"))
        if not folder.is_dir() and looks_like_path:
            raise InputError(
                f"the model's folder {folder} does not exist.",
                "Paths start at the plan's folder.",
                code="file_not_found",
            )
        self._hub_options = {key: value for key, value in (options or {}).items() if key in HUB_OPTIONS}
        if "revision" in self._hub_options:
            self._hub_options["revision"] = str(self._hub_options["revision"])
            if folder.is_dir():
                remedy = 'Remove "revision", and name the folder that holds those weights.'
                raise InputError(f"{reference} is a folder, which has no revisions.", remedy, code="revision_of_folder")

    @cached_property
    def config(self) -> Any:
        return self.load("AutoConfig")

    @property
    def is_causal(self) -> bool:
        """Whether the model was published as a causal language model."""
        names = self.config.architectures or ()
        if not any(name.endswith("ForConditionalGeneration") for name in names):
            return any(name.endswith(("ForCausalLM", "LMHeadModel", "WithLMHead")) for name in names)
        # "ForConditionalGeneration" names both encoder-decoders, such as BART, and decoders that also take images, such
        # as Gemma 3.
        with self.use_transformers() as transformers:
            return type(self.config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not self.config.is_encoder_decoder

    def require_scorable_outputs(self) -> None:
        """Raise an `InputError` for an encoder-decoder generator, which would otherwise be loaded as a classifier."""
        generators = [name for name in self.config.architectures or () if name.endswith("ForConditionalGeneration")]
        if generators and not self.is_causal:
            problem = (
                f"{self.reference} is a {generators[0]}, which is neither a classifier nor a causal language model."
            )
            raise InputError(
                problem,
                "Evaluate it with a script of your own, as a model with a command.",
                code="unsupported_model_type",
            )

    def load(self, loader: str, **options: Any) -> Any:
        """Call `from_pretrained` on the transformers class named `loader`, such as "AutoConfig"."""
        with self.use_transformers() as transformers:
            return getattr(transformers, loader).from_pretrained(
                self._name, **self._hub_options | options | {"trust_remote_code": False}
            )

    def read_json(self, file: str) -> dict[str, Any]:
        """Return the contents of one of the model's JSON files, or an empty dict if the file does not exist."""
        with self.use_transformers() as transformers:
            path = transformers.utils.cached_file(
                self._name, file, **self._hub_options, _raise_exceptions_for_missing_entries=False
            )
            return dict(json.loads(Path(path).read_bytes())) if path else {}

    @property
    def revision(self) -> str:
        """The Hub commit that the files come from, or "" for a local folder."""
        with self.use_transformers() as transformers:
            folders = Path(transformers.utils.cached_file(self._name, "config.json", **self._hub_options)).parents
        # The Hub's cache keeps a model's files under `snapshots/COMMIT/`.
        return next((folder.name for folder in folders if folder.parent.name == "snapshots"), "")

    @contextmanager
    def use_transformers(self) -> Iterator[Any]:
        """Yield the transformers module with its logging silenced, and turn its exceptions into `InputError`s."""
        try:
            transformers = importlib.import_module("transformers")
        except ModuleNotFoundError as error:
            remedy = "Install it where hypotest is: pip install transformers."
            raise InputError(
                f"{self.reference} needs transformers, which is not installed.", remedy, code="missing_library"
            ) from error
        logging = transformers.logging
        verbosity = logging.get_verbosity()
        had_progress_bars = logging.is_progress_bar_enabled()
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            yield transformers
        except Exception as error:
            if isinstance(error, HypotestError) or is_out_of_memory(error):
                raise
            if "trust_remote_code" in str(error):
                problem = f"{self.reference} comes with code of its own, which hypotest never runs."
                raise InputError(
                    problem, 'If you trust it, load it in a function: "file.py:function".', code="remote_code_refused"
                ) from error
            reason = str(error).strip().partition("\n")[0]
            raise InputError(
                f"{self.reference} cannot be loaded: {reason}", _LOAD_REMEDY, code="model_load_failed"
            ) from error
        finally:
            logging.set_verbosity(verbosity)
            if had_progress_bars:
                logging.enable_progress_bar()
