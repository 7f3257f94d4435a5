"""List the datasets and checkpoints that a design names, and check whether they exist."""

from collections.abc import Iterator
from pathlib import Path

from hypotest.plan.design import Design
from hypotest.plan.paths import expand
from hypotest.sources.networks.catalog import catalog_of
from hypotest.spec.data import Data
from hypotest.spec.errors import InputError


def absent_files(design: Design, folder: Path) -> Iterator[str]:
    """Yield the paths of the design's datasets and checkpoints that do not exist. `folder` is the plan's folder."""
    for path in named_files(design):
        if not is_there(path, folder):
            try:
                yield str(expand(path, folder))
            except InputError:  # An unset environment variable may be set where the plan will run.
                yield path


def named_files(design: Design) -> list[str]:
    """Return the paths of the design's datasets and checkpoints, as the plan writes them."""
    models = [design.plan.models[name] for name in design.models]
    paths = [data.path for data in data_of(design) if data.path]
    for model in models:
        if model.checkpoint and not model.command:
            paths += [model.checkpoint_of(seed) for seed in model.seeds]
    return list(dict.fromkeys(paths))


def data_of(design: Design) -> list[Data]:
    """Return the models' datasets and those that conditions read. Corrupted images are identified by their folder."""
    auxiliary = catalog_of(design).read_for(design.cells)
    model_data = [design.plan.models[name].data for name in design.models]
    return [*model_data, *(step.named_data or data for _, step, data in auxiliary)]


def is_there(plan_path: str, folder: Path) -> bool:
    """Return whether a path from the plan exists. A checkpoint's path may have the form FILE#PART."""
    try:
        return any(expand(path, folder).exists() for path in (plan_path, plan_path.rpartition("#")[0]) if path)
    except InputError:
        return False
