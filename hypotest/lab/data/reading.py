"""Reading the data that a plan names. Each format has a reader; `assembly` makes a `Dataset` of what it finds."""

from contextlib import ExitStack

import torch

from hypotest.lab.data import downloads
from hypotest.lab.data.assembly import assemble
from hypotest.lab.data.dataset import Dataset
from hypotest.lab.data.parts import Found, Part, Tell, tell_nobody
from hypotest.lab.data.readers import read_path, text
from hypotest.lab.data.readers.digits import read_digits
from hypotest.lab.data.readers.function import read_function, seeded
from hypotest.lab.functions import Code, Locate
from hypotest.lab.hub import Repository
from hypotest.spec.data import Data
from hypotest.spec.functions import function_of


def read_data(options: Data, locate: Locate, code: Code, device: torch.device, tell: Tell = tell_nobody) -> Dataset:
    """A well-known set is downloaded if need be."""
    places = options.hub_options or {}
    model = Repository(options.labels_of, locate, places.get("labels_of")) if options.labels_of else None
    if model:
        model.require_scorable_outputs()
    with ExitStack() as held:  # what must last until the images are decoded
        if options.text and options.path and options.tokenizer:
            tokenizer = Repository(options.tokenizer, locate, places.get("tokenizer"))
            found = text.read(locate(options.path), options, tokenizer, are_prompts=bool(model and model.is_causal))
        elif options.function:
            held.enter_context(seeded())
            found = read_function(options, code, tell)
        elif options.path:
            found = read_path(locate(options.path), options, held)
        elif options.well_known == "digits":
            train, test = read_digits()
            found = Found(Part("digits", *train), Part("digits", *test))
        else:
            found = read_path(downloads.fetch(str(options.well_known), tell), options, held)
        return assemble(found, options, device, tell, model)


def absent(options: Data, locate: Locate) -> str | None:
    """What is missing, or None if the data can be read without a download."""
    if written := function_of(options.function).file if options.function else options.path:
        return None if locate(written).exists() else str(locate(written))
    name = str(options.well_known)
    size = 0 if name == "digits" else sum(file.size for file in downloads.missing(name))
    return f"{name}, which the first run downloads ({max(1, round(size / 1e6))} MB)" if size else None
