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
    "Check the model's name, and that the model can be downloaded or is already in the Hugging Face cache. "
    "If it is a local folder, give its path relative to the folder that contains the plan."
)


class HubRepository:
    """The files of one transformers model.

    Args:
        reference: The model as the plan names it, `hf:NAME`. A folder of that name next to the plan takes precedence
            over the Hub.
        resolve_path: Resolves paths relative to the plan.
        options: The model's options. Those in `HUB_OPTIONS`, such as `revision` and `subfolder`, apply to every file.
    """

    def __init__(self, reference: str, resolve_path: PathResolver, options: Mapping[str, Any] | None = None) -> None:
        self.reference = reference
        name = reference.removeprefix(HUB_PREFIX)
        folder = resolve_path(name)
        self._name = str(folder) if folder.is_dir() else name
        looks_like_path = name.startswith((".", "/", "~", "$"))
        if not folder.is_dir() and looks_like_path:
            raise InputError(
                f"the model's folder {folder} does not exist.",
                "A relative path is resolved from the folder that contains the plan.",
                code="file_not_found",
            )
        self._hub_options = {key: value for key, value in (options or {}).items() if key in HUB_OPTIONS}
        if "revision" in self._hub_options:
            self._hub_options["revision"] = str(self._hub_options["revision"])
            if folder.is_dir():
                raise InputError(
                    f'the option "revision" applies only to models on the Hugging Face Hub, but {reference} is a '
                    "local folder.",
                    'Remove "revision", and give the path of the folder that contains the weights that you want.',
                    code="revision_of_folder",
                )

    @cached_property
    def config(self) -> Any:
        """The model's configuration, as a transformers `PretrainedConfig`."""
        return self.load("AutoConfig")

    @property
    def is_causal(self) -> bool:
        """Whether the model was published as a causal language model."""
        architecture_names = self.config.architectures or ()
        if not any(name.endswith("ForConditionalGeneration") for name in architecture_names):
            return any(name.endswith(("ForCausalLM", "LMHeadModel", "WithLMHead")) for name in architecture_names)
        # "ForConditionalGeneration" names both encoder-decoders, such as BART, and decoders that also take images, such
        # as Gemma 3.
        with self.use_transformers() as transformers:
            return type(self.config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not self.config.is_encoder_decoder

    def reject_encoder_decoder_generator(self) -> None:
        """Raise an `InputError` if the model is an encoder-decoder that generates text, such as T5.

        Without this check, such a model would be loaded as a classifier.
        """
        generator_names = [
            name for name in self.config.architectures or () if name.endswith("ForConditionalGeneration")
        ]
        if generator_names and not self.is_causal:
            raise InputError(
                f"{self.reference} has the architecture {generator_names[0]}, but only classifiers and causal "
                "language models are supported.",
                'Evaluate it with your own script, and give the model a "command" that runs that script.',
                code="unsupported_model_type",
            )

    def load(self, class_name: str, **options: Any) -> Any:
        """Call `from_pretrained` on the transformers class named `class_name`, such as "AutoConfig"."""
        with self.use_transformers() as transformers:
            return getattr(transformers, class_name).from_pretrained(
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
            parent_folders = Path(
                transformers.utils.cached_file(self._name, "config.json", **self._hub_options)
            ).parents
        # The Hub's cache keeps a model's files under `snapshots/COMMIT/`.
        return next((folder.name for folder in parent_folders if folder.parent.name == "snapshots"), "")

    @contextmanager
    def use_transformers(self) -> Iterator[Any]:
        """Yield the transformers module with its logging silenced, and turn its exceptions into `InputError`s."""
        try:
            transformers = importlib.import_module("transformers")
        except ModuleNotFoundError as error:
            raise InputError(
                f"{self.reference} needs the package transformers, which is not installed.",
                "Install it in the same Python environment as hypotest: pip install transformers.",
                code="missing_library",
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
                raise InputError(
                    f"{self.reference} can only be loaded by running code that is published with it "
                    "(trust_remote_code), which hypotest never does.",
                    "If you trust that code, load the model in your own function, and write architecture: "
                    '"file.py:function".',
                    code="remote_code_refused",
                ) from error
            reason = str(error).strip().partition("\n")[0]
            raise InputError(
                f"{self.reference} cannot be loaded: {reason}", _LOAD_REMEDY, code="model_load_failed"
            ) from error
        finally:
            logging.set_verbosity(verbosity)
            if had_progress_bars:
                logging.enable_progress_bar()
