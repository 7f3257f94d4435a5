"""The data and checkpoints that a design names, and whether they are there."""

from collections.abc import Iterator
from pathlib import Path

from hypotest.plan.design import Design
from hypotest.plan.paths import expand
from hypotest.sources.networks.catalog import catalog_of
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError


def absent_files(design: Design, folder: Path) -> Iterator[str]:
    """The data and checkpoints that the design names, and that are not there."""
    for written in named_files(design):
        if not is_there(written, folder):
            try:
                yield str(expand(written, folder))
            except InputError:  # its variable may be set where the plan will run
                yield written


def named_files(design: Design) -> list[str]:
    """The paths of the design's data and checkpoints, as the plan writes them."""
    models = [design.plan.models[name] for name in design.models]
    paths = [data.path for data in data_of(design) if data.path]
    paths += [
        model.checkpoint_of(seed) for model in models if model.checkpoint and not model.command for seed in model.seeds
    ]
    return list(dict.fromkeys(paths))


def data_of(design: Design) -> list[Data]:
    """The models' data, and the other data that conditions read. Corrupted images are known by their folder."""
    others = catalog_of(design).read_for(design.cells)
    own = [design.plan.models[name].data for name in design.models]
    return [*own, *(step.named_data or data for _, step, data in others)]


def is_there(written: str, folder: Path) -> bool:
    """Whether the file exists. A checkpoint may be written FILE#PART."""
    try:
        return any(expand(path, folder).exists() for path in (written, written.rpartition("#")[0]) if path)
    except InputError:
        return False
