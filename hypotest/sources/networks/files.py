"""List the datasets and checkpoints that a design names, and check whether they exist."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from hypotest.plan.catalog import Cell
from hypotest.plan.design import Design
from hypotest.plan.paths import resolve_path
from hypotest.plan.schema import Plan
from hypotest.sources.networks.catalog import NetworkCatalog, get_network_catalog
from hypotest.spec.conditions import steps as steps_of_condition
from hypotest.spec.conditions.base import ExtraDataStep
from hypotest.spec.conditions.corruption import Corruption
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError


def find_missing_files(design: Design, folder: Path) -> Iterator[str]:
    """Yield the paths of the design's datasets and checkpoints that do not exist. `folder` is the plan's folder."""
    for path in list_input_paths(design):
        if not file_exists(path, folder):
            try:
                yield str(resolve_path(path, folder))
            except InputError:  # The path uses an environment variable that is not set on this machine.
                yield path


def list_input_paths(design: Design) -> list[str]:
    """Return the paths of the design's datasets and checkpoints, as the plan writes them.

    A checkpoint that a model's command writes is left out.
    """
    models = [design.plan.models[name] for name in design.models]
    paths = [data.path for data in list_datasets(design) if data.path]
    for model in models:
        if model.checkpoint and not model.command:
            paths += [model.checkpoint_path(seed) for seed in model.seeds]
    return list(dict.fromkeys(paths))


def list_datasets(design: Design) -> list[DataOptions]:
    """Return the datasets of the models, and those that conditions read.

    For a condition that reads corrupted images, such as CIFAR-10-C, the dataset is the folder that holds their files.
    """
    datasets = [design.plan.models[name].data for name in design.models]
    for _, step, data in auxiliary_data_for(get_network_catalog(design), design.cells):
        datasets.append(DataOptions(path=step.path) if isinstance(step, Corruption) else data)
    return datasets


def find_auxiliary_data(plan: Plan) -> dict[str, DataOptions]:
    """Return the datasets that conditions read besides the models' own, keyed by `CONDITION/STEP_INDEX`.

    Such an auxiliary dataset is the `extra_data` of a step, for example a file of CIFAR-10-C.
    """
    return {key: data for _, key, _, data in _iter_steps_with_extra_data(plan)}


def auxiliary_data_for(
    catalog: NetworkCatalog, cells: Iterable[Cell]
) -> Iterator[tuple[str, ExtraDataStep, DataOptions]]:
    """Yield the key, step and options of each dataset that these cells' conditions read besides the models' own."""
    steps_with_extra_data = list(_iter_steps_with_extra_data(catalog.plan))
    if not steps_with_extra_data:
        return
    used_names = catalog.used_condition_names(cells)
    for condition_name, key, step, data in steps_with_extra_data:
        if condition_name in used_names:
            yield key, step, data


def _iter_steps_with_extra_data(plan: Plan) -> Iterator[tuple[str, str, ExtraDataStep, DataOptions]]:
    """Yield the condition's name, the dataset's key, the step and the dataset's options for each auxiliary dataset."""
    for name, condition in plan.conditions.items():
        for step_index, step in enumerate(steps_of_condition(condition)):
            if isinstance(step, ExtraDataStep) and step.extra_data:
                yield name, f"{name}/{step_index}", step, step.extra_data


def file_exists(plan_path: str, folder: Path) -> bool:
    """Return whether a path from the plan exists.

    A checkpoint may be written as `FILE#PART`, where `PART` selects one of the state dicts in the file. Only the file
    is looked for.
    """
    without_part, _, _ = plan_path.rpartition("#")
    try:
        return any(resolve_path(path, folder).exists() for path in (plan_path, without_part) if path)
    except InputError:
        return False
