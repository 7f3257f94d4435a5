"""Load the data that a plan names: choose a reader for it, and build a `Dataset` from what the reader returns."""

import hashlib
import itertools
import re
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from hypotest.lab.data import downloads
from hypotest.lab.data.arrays import prepare_arrays
from hypotest.lab.data.clusters import apply_to_whole_clusters, describe_clusters, number_clusters
from hypotest.lab.data.dataset import Dataset, TestSplitType, ValueKind
from hypotest.lab.data.decoding import decode_images
from hypotest.lab.data.labels import ClassNamesNote, match_model_outputs
from hypotest.lab.data.raw import (
    GuessedSizeNote,
    HeldOutSplitNote,
    RawDataset,
    RawSplit,
    StatusCallback,
    UnknownScaleNote,
    ignore_status,
)
from hypotest.lab.data.readers import read_path, text
from hypotest.lab.data.readers.digits import read_digits
from hypotest.lab.data.readers.function import read_function, seed_global_generators
from hypotest.lab.functions import PathResolver, UserCodeLoader
from hypotest.lab.hashing import hash_tensors
from hypotest.lab.hub import HubRepository
from hypotest.lab.targets import CLASS_TARGETS, get_target_type
from hypotest.spec.data import DataOptions
from hypotest.spec.errors import InputError
from hypotest.spec.formatting import format_count
from hypotest.spec.functions import parse_function_reference
from hypotest.spec.notes import Note
from hypotest.spec.targets import ONLY_CLASSES, require_target_type

DEFAULT_TEST_SHARE = 0.2

_NUM_COMPARED_EXAMPLES = 8
"""How many inputs are compared to detect a test split that is a copy of the training split."""


def load_dataset(
    options: DataOptions,
    resolve_path: PathResolver,
    user_code: UserCodeLoader,
    device: torch.device,
    on_status: StatusCallback = ignore_status,
) -> Dataset:
    """Load a data set from files, from a user's function or by its well-known name, downloading it if necessary.

    Args:
        options: The plan's data options.
        resolve_path: Resolves a path that is written in the plan.
        user_code: Loads and calls user-defined functions.
        device: The device for the labels, and for the inputs if they fit.
        on_status: Called with progress messages.

    Returns:
        The data set, with a training and a test split.

    Raises:
        InputError: If the data is missing, damaged or ambiguous.
        RunError: If a download fails or the cache cannot be written.
    """
    # Options such as `revision` for loading from the Hugging Face Hub. Those under "tokenizer" are for the tokenizer,
    # and those under "labels_of" are for the model whose tokens or class names the labels refer to.
    hub_options = options.hub_options or {}
    hub_model = (
        HubRepository(options.label_defining_hub_model, resolve_path, hub_options.get("labels_of"))
        if options.label_defining_hub_model
        else None
    )
    if hub_model:
        require_supported_model(hub_model, options)
    with ExitStack() as exit_stack:  # Keeps archives open and generators seeded until the images are decoded.
        if options.text and options.path and options.tokenizer:
            tokenizer = HubRepository(options.tokenizer, resolve_path, hub_options.get("tokenizer"))
            raw = text.read_text_table(
                resolve_path(options.path), options, tokenizer, are_prompts=bool(hub_model and hub_model.is_causal)
            )
        elif options.function:
            exit_stack.enter_context(seed_global_generators())
            raw = read_function(options, user_code, on_status)
        elif options.path:
            raw = read_path(resolve_path(options.path), options, exit_stack)
        elif options.built_in_name == "digits":
            train, test = read_digits()
            raw = RawDataset(RawSplit("digits", *train), RawSplit("digits", *test))
        else:
            raw = read_path(downloads.fetch_dataset(str(options.built_in_name), on_status), options, exit_stack)
        return build_dataset(raw, options, device, on_status, hub_model)


def require_supported_model(hub_model: HubRepository, options: DataOptions) -> None:
    """Raise `InputError` unless the model to whose outputs the labels refer can predict the data's targets."""
    hub_model.reject_encoder_decoder_generator()  # It must be a classifier or a causal language model.
    if hub_model.is_causal:
        require_target_type(ONLY_CLASSES, options.targets, f"the language model {hub_model.reference}")


def describe_missing_data(options: DataOptions, resolve_path: PathResolver) -> str | None:
    """Return a description of the missing file or download, or None if the data is available locally."""
    data_path = parse_function_reference(options.function).file if options.function else options.path
    if data_path:
        return None if resolve_path(data_path).exists() else str(resolve_path(data_path))
    name = str(options.built_in_name)
    size = 0 if name == "digits" else sum(file.size for file in downloads.find_missing_files(name))
    return f"{name}, which the first run downloads ({max(1, round(size / 1e6))} MB)" if size else None


def build_dataset(
    raw: RawDataset,
    options: DataOptions,
    device: torch.device,
    on_status: StatusCallback,
    hub_model: HubRepository | None = None,
    *,
    is_for_scoring_only: bool = False,
) -> Dataset:
    """Turn a reader's result into a `Dataset`: split it if necessary, check the labels and convert the inputs.

    `hub_model` is the Hugging Face model whose outputs the labels refer to, if there is one. With
    `is_for_scoring_only`, the data may have a single example or a single class. That is enough to compute a network's
    score, although it is too little for training or for a statistical test.
    """
    if options.cluster and raw.train.cluster_names is None:
        raise InputError(
            f'"cluster" names a column, but {raw.train.location} has no columns.',
            "Save the data as a table of texts, as Parquet files or as NumPy arrays, with a column or an array that "
            "names each example's cluster.",
            code="no_columns_to_choose",
            where=("cluster",),
        )
    notes = list(raw.notes)
    target_type = get_target_type(options.targets)
    has_classes = target_type is CLASS_TARGETS
    records = raw.records  # Set if the examples are dicts of tensors.
    vocabulary_size = hub_model.config.get_text_config().vocab_size if hub_model and hub_model.is_causal else 0
    num_outputs = vocabulary_size  # A lower limit. The data's own number of outputs is used if it is larger.
    # The test split is "given" by the data, "drawn" here at random, or a copy of the training split ("same"). "none"
    # means that the data is not split, and all of it is tested.
    test_split_type: TestSplitType = "given"
    if raw.test is None and options.test_share == 1:
        train = test = raw.train
        test_split_type = "none"
        notes.append(Note("all_examples_tested", "All examples are used for testing."))
    elif raw.test is None:
        train, test = _split_train_test(
            raw.train, options.test_share or DEFAULT_TEST_SHARE, notes, by_class=has_classes and not vocabulary_size
        )
        # This note says that the data consists only of a test or validation split. No network was trained on it, so a
        # sample of it is as good as a given test split.
        test_split_type = "given" if any(isinstance(note, HeldOutSplitNote) for note in notes) else "drawn"
    elif options.test_share:
        raise InputError(
            f'"test_share" applies only to data without a test split, but this data has one: {raw.test.location}.',
            'Remove the "test_share" option.',
            code="test_share_not_applicable",
            where=("test_share",),
        )
    else:
        train, test = raw.train, raw.test
    class_names = next((note.names for note in notes if isinstance(note, ClassNamesNote)), ())
    # ImageNet's WordNet ids need no matching, because their sorted order is already that of the model's outputs.
    if hub_model and class_names and not all(re.fullmatch(r"n\d{8}", name) for name in class_names):
        id_to_label = hub_model.config.id2label
        output_indices = np.array(match_model_outputs(hub_model.reference, id_to_label, class_names))
        train, test = (replace(raw_split, labels=output_indices[raw_split.labels]) for raw_split in (train, test))
        notes = [note for note in notes if not isinstance(note, ClassNamesNote)]
        notes.append(Note("classes_matched_by_name", "The classes are matched to the model's outputs by their names."))
        class_names = tuple(id_to_label[output] for output in sorted(id_to_label))
        num_outputs = len(id_to_label)
    if not is_for_scoring_only:
        _validate_labels(train, test, notes, needs_two_classes=has_classes and not hub_model)
    elif has_classes:  # Even if all labels are 0, a network's single output must be read as the logit of class 1.
        num_outputs = max(num_outputs, 2)
    value_kind: ValueKind  # What the inputs hold: values in [0, 1], normalised values, any numbers, or records.
    if records:
        inputs = []
        for raw_split in (train, test):
            record_ids = np.asarray(raw_split.inputs)
            inputs.append(record_ids if raw_split.selected_rows is None else record_ids[raw_split.selected_rows])
        value_kind = "records"
        first_examples = [
            [records.to_bytes(record_id) for record_id in array[:_NUM_COMPARED_EXAMPLES]] for array in inputs
        ]
    else:
        inputs, value_kind = _convert_inputs(train, test, options, notes, on_status)
        first_examples = [[example.tobytes() for example in array[:_NUM_COMPARED_EXAMPLES]] for array in inputs]
    train_inputs, test_inputs = inputs
    first_of_train, first_of_test = first_examples
    train_targets, test_targets = target_type.prepare((train, test), train_inputs.shape[1:], options, notes)
    if raw.test and first_of_train == first_of_test and np.array_equal(train_targets, test_targets):
        test_split_type = "same"
        notes.append(Note("test_equals_train", "The test split appears to be the training split itself."))
    if options.cluster and test.cluster_names is not None:
        notes.append(describe_clusters(options.cluster, test.cluster_names, train.cluster_names if raw.test else None))
    if not train_inputs.flags.writeable:  # The data is memory-mapped, so it is large and hashing it takes a while.
        on_status("Hashing the data")
    arrays = (train_inputs, train_targets), (test_inputs, test_targets)
    # Subclasses of `Note` only carry information from the readers to this function, so keep plain notes. A note is a
    # string, so `note` itself is the text.
    unique_notes = tuple(Note(note.code, note) for note in dict.fromkeys(notes))
    data = Dataset.from_arrays(*arrays, device, unique_notes, value_kind, target_type)
    digest = data.digest
    if records:
        digest = hashlib.sha256((data.digest + records.hash_records(range(len(records)))).encode()).hexdigest()
    return replace(
        data,
        splits={
            name: replace(data.splits[name], records=records, cluster_names=raw_split.cluster_names)
            for name, raw_split in (("train", train), ("test", test))
        },
        has_predefined_splits=raw.test is not None,
        # If a reader could not tell whether pixels run from 0 to 255, its note says whether they were divided by 255.
        pixel_scale=next((note.scale for note in notes if isinstance(note, UnknownScaleNote)), "known"),
        digest=digest,
        num_outputs=max(num_outputs, data.num_outputs),
        is_image_size_guessed=any(isinstance(note, GuessedSizeNote) for note in notes),
        test_split_type=test_split_type,
        class_names=class_names,
        records=records,
        # `digest` covers only the examples and their labels. `table_digest` covers what else the results depend on: the
        # clusters and, for texts, all columns of their table, because a condition may tokenise any of them.
        table_digest=_add_clusters_to_hash(records.hash_text_table() if records else "", train, test),
        has_integer_inputs=isinstance(train.inputs, np.ndarray) and train.inputs.dtype.kind in "iu",
        vocabulary_size=vocabulary_size,
        flaws=tuple(raw.flaws),
    )


def _add_clusters_to_hash(digest: str, *raw_splits: RawSplit) -> str:
    """Return a hash that also covers how the examples are clustered, or `digest` itself if they are not."""
    clusters = {
        f"{digest}/{position}": number_clusters(raw_split.cluster_names)
        for position, raw_split in enumerate(raw_splits)
        if raw_split.cluster_names is not None
    }
    return hash_tensors(clusters) if clusters else digest


def _split_train_test(
    all_data: RawSplit, test_share: float, notes: list[Note], *, by_class: bool
) -> tuple[RawSplit, RawSplit]:
    """Draw a fixed test split from undivided data, and return the training and the test split.

    With `by_class`, the draw is stratified. The fraction `test_share` of each class, rounded to a whole number of
    examples, goes to the test split. That is at least one example, except that one always remains for training.

    If the examples form clusters, whole clusters are drawn in the same way.
    """
    generator = np.random.RandomState(0)  # NumPy guarantees that this generator's stream never changes.

    def draw_test_mask(labels: NDArray[np.int64]) -> NDArray[np.bool_]:
        is_drawn = np.zeros(len(labels), dtype=bool)
        for label in np.unique(labels):
            positions = np.flatnonzero(labels == label)
            num_test = min(len(positions) - 1, max(1, round(test_share * len(positions))))
            is_drawn[generator.permutation(positions)[:num_test]] = True
        return is_drawn

    strata = all_data.labels if by_class else np.zeros(len(all_data.labels), dtype=np.int64)
    is_test = apply_to_whole_clusters(draw_test_mask, strata, all_data.cluster_names)
    in_clusters = "" if all_data.cluster_names is None else ", drawn in whole clusters"
    sample = "a fixed, stratified random sample" if by_class else "a fixed random sample"
    notes.append(
        Note(
            "test_split_drawn",
            f"The test split is {sample} of {is_test.sum():,} of {format_count(len(is_test), 'example')}{in_clusters}.",
        )
    )
    return all_data.subset(~is_test), all_data.subset(is_test)


def _validate_labels(train: RawSplit, test: RawSplit, notes: list[Note], *, needs_two_classes: bool) -> None:
    """Require two examples in each split and, with `needs_two_classes`, two classes in training."""
    for name, raw_split in (("training", train), ("test", test)):
        if len(raw_split.labels) < 2:
            problem = f"{raw_split.location}: the {name} split has fewer than two examples."
            raise InputError(
                problem,
                "Check that the data is complete. Each split needs at least two examples.",
                code="too_few_examples",
            )
    if not needs_two_classes:
        return
    if len(np.unique(train.labels)) < 2:
        raise InputError(
            f"{train.location}: the training split has only one class.",
            "Provide data with at least two classes. If the labels were read from the wrong column or array, name the "
            'right one with "label: NAME" under "data".',
            code="only_one_class",
        )
    lowest = min(train.labels.min(), test.labels.min())
    if lowest > 0:
        notes.append(
            Note(
                "labels_above_zero",
                f"The labels start at {lowest} instead of 0, and were not renumbered. Label k corresponds to a "
                "network's output k, counted from 0.",
            )
        )


def _convert_inputs(
    train: RawSplit, test: RawSplit, options: DataOptions, notes: list[Note], on_status: StatusCallback
) -> tuple[list[NDArray[Any]], ValueKind]:
    """Return the inputs of both splits as arrays, decoding them if they are images, and their kind of values."""
    train_inputs, test_inputs = train.inputs, test.inputs
    if isinstance(train_inputs, np.ndarray) and isinstance(test_inputs, np.ndarray):
        return prepare_arrays((train, test), options, notes)
    if isinstance(train_inputs, np.ndarray) or isinstance(test_inputs, np.ndarray):
        raise InputError(
            f"{test.location}: one split contains PIL images, but the other contains arrays.",
            "Apply the same transforms to both splits.",
            code="split_format_mismatch",
        )
    num_train = len(train.labels)
    decoded = decode_images(
        lambda: itertools.chain(train_inputs(), test_inputs()), num_train + len(test.labels), options, notes, on_status
    )
    return [decoded[:num_train], decoded[num_train:]], "zero_to_one"
