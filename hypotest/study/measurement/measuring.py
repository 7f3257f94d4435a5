"""Measure a module in memory: write a plan for the call, run its trials as `run` would, and return their values."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from hypotest.sources.networks.in_memory_objects import InMemoryObjects
from hypotest.spec.formatting import strip_sweep_label
from hypotest.study.measurement.errors import errors_in_terms_of_arguments, reword_notes
from hypotest.study.measurement.plan_text import build_plan
from hypotest.study.measurement.result import Measurement, build_frame

if TYPE_CHECKING:
    import polars as pl

ConditionArgument = Mapping[str, Any] | Sequence[Mapping[str, Any] | str] | str
MeasureArgument = str | Mapping[str, Any] | Callable[..., Any]


def measure(
    module: Any,
    data: Any,
    condition: ConditionArgument | None = None,
    measure: MeasureArgument | Sequence[MeasureArgument] | None = None,
    *,
    conditions: Mapping[str, ConditionArgument] | None = None,
    train: Any = None,
    tokenizer: Any = None,
    seed: int | Iterable[int] | None = None,
    splits: Mapping[str, Mapping[str, Any]] | None = None,
    features: str | None = None,
    accept: str | Sequence[str] = (),
    device: Any = None,
    **data_options: Any,
) -> "Measurement | pl.DataFrame":
    """Measure a module in memory under a condition, without writing a plan.

    Conditions and measures have the keys of a plan, and give the values that a plan would. Wherever a plan names
    `file.py:function` you may pass the function itself, and wherever it names a vector's file, a tensor. The module is
    run in eval mode and in float32, and is left unchanged. Nothing is locked or stored, so the results are exploratory.

    Args:
        module: The network.
        data: The examples to score, which are a plan's `test` split. Pass a pair `(inputs, labels)` of tensors or
            arrays, a `Dataset` or a `DataLoader`. Inputs are not normalised or rearranged. With a `tokenizer`, pass a
            pair `(texts, labels)`, a list of texts, a list of dicts or a data frame.
        condition: One step, such as `{"ablate": "zero", "layers": "fc1"}`, a list of steps, or a name from
            `conditions`. Where `like` or `from` refers to another condition, write its name or the condition itself. By
            default, all of `conditions` are measured, or else the unchanged module.
        measure: The name of a measure, its keys as in `{"measure": "logit_difference", "against": "wrong"}`, your own
            function, or a list of these. The default is that of a plan, which is accuracy for classes.
        conditions: Conditions by name, as under a plan's `conditions`.
        train: The training examples, in the same form as `data`. Swaps, mean ablations and probes need them.
        tokenizer: A transformers tokenizer, if the examples are texts.
        seed: The seed of random conditions and measures, or several seeds such as `range(10)`. The default is 0.
        splits: Subsets of `test` and `train` by name, as under a plan's `splits`.
        features: The layer whose input serves as the features. By default it is the last linear layer.
        accept: The flaws to allow because they are intended. Any other flaw is an error.
        device: The device to run on. By default it is that of the module.
        **data_options: The keys of a plan's `data`, such as `text="prompt"`, `label="answer"` and
            `targets="masks"`. For examples without columns, `cluster` may list the cluster of each example in `data`.

    Returns:
        A `Measurement`, with the `value` and each example's `scores`. For a sweep, for `conditions`, and for a list of
        measures or seeds, it is a polars data frame with one row for each score, which `compare` takes as it is. Its
        columns are `condition`, `measure`, `seed`, `example`, `cluster` and `value`.

    Raises:
        InputError: If an argument is invalid, or if the experiment has a flaw that `accept` does not list.

    Examples:
        >>> import hypotest, torch
        >>> module = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Softplus())
        >>> inputs = torch.eye(2).repeat(50, 1) * torch.linspace(1, 2, 100)[:, None]
        >>> data = inputs, inputs.argmax(1)
        >>> hypotest.measure(module, data).value
        1.0
        >>> hypotest.measure(module, data, {"ablate": "mean", "from": "test", "layers": "0"})
        accuracy: 0.5 (100 examples)
        >>> each = {"ablate": "mean", "from": "test", "layers": "0", "sweep": "each_channel"}
        >>> frame = hypotest.measure(module, data, conditions={"intact": {}, "each": each}, measure="nll")
        >>> frame["condition"].unique(maintain_order=True).to_list()
        ['intact', 'each[0]', 'each[1]']
        >>> hypotest.compare(frame, predict="each > intact").is_supported
        True
    """
    data_options = {key: value for key, value in data_options.items() if value is not None}
    objects = InMemoryObjects(module, data, train, tokenizer, data_options)
    # An array or tensor with no dimensions is an `Iterable` too, but holds a single seed.
    has_several_seeds = isinstance(seed, Iterable) and getattr(seed, "ndim", 1) > 0
    with errors_in_terms_of_arguments():
        plan = build_plan(
            objects,
            condition=condition,
            conditions=conditions,
            measure=measure,
            seeds=list(seed) if has_several_seeds else [0 if seed is None else seed],  # type: ignore[arg-type]
            splits=splits,
            features=features,
            accept=accept,
        )

        from hypotest.sources.networks.collector.in_memory.trials import InMemoryExperiment

        experiment = InMemoryExperiment(plan, objects, None if device is None else str(device))
        # Look for members of a sweep, such as `each[0]`, among the cells' models, conditions and measures. A call such
        # as `condition="each[0]"` asks for just one member and gives a single result, so that name is left out.
        names = {name for cell in experiment.design.cells for name in cell if name != condition}
        has_sweep = any(name != strip_sweep_label(name) for name in names)
        returns_frame = (
            has_sweep
            or has_several_seeds
            or isinstance(measure, list | tuple)
            or (condition is None and conditions is not None)
        )
        # A data frame is likely to be passed to `compare`. A result that rests on a single random draw, such as one
        # random choice of heads to ablate, therefore counts as a flaw, unless the caller has set `seed` explicitly.
        trials, notes = experiment.run(rejects_single_draw=returns_frame and seed is None)
    notes = reword_notes(notes)
    if not returns_frame:
        (trial,) = trials
        return Measurement.from_trial(trial, notes)
    for note in notes:  # A frame has no place for them.
        warnings.warn(note, stacklevel=2)
    return build_frame(trials)
