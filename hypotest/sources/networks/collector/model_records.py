"""Describe a model's data and weights for the manifest."""

from collections.abc import Sequence

from hypotest.lab.data.dataset import Dataset
from hypotest.lab.targets import CLASS_TARGETS
from hypotest.lab.token_scores import get_prompts
from hypotest.sources.networks.collector.evaluation import NetworkEvaluation
from hypotest.sources.networks.collector.preflight.checked_inputs import CheckedInputs
from hypotest.sources.networks.collector.swept_tokens import find_swept_tokens
from hypotest.spec.notes import Note
from hypotest.trials.manifest import ModelRecord


def build_model_record(
    name: str, inputs: CheckedInputs, evaluations: Sequence[NetworkEvaluation], run_warnings: Sequence[Note] = ()
) -> ModelRecord:
    """Return the record of the model `name`.

    `inputs` holds every model's loaded data set and what its validation found. `run_warnings` are the warnings that
    arose after the model was validated.
    """
    data = inputs.data[name]
    input_normalization = inputs.normalize[name]
    return ModelRecord(
        data_digest=data.digest,
        example_shape=data.shape,
        n_classes=_count_classes(data),
        explicit_example_noun=data.example_noun,  # The word for one example in reports, such as "image" or "prompt".
        hub_commit=inputs.hub_revision(name),  # This is empty unless the model is from the Hugging Face Hub.
        example_counts=inputs.model_contexts[name].sizes,  # The size of each split.
        mean=input_normalization.mean,
        std=input_normalization.std,
        majority_class_accuracy=inputs.model_contexts[name].majority_class_rates(),  # One for each split.
        class_names=data.class_names,
        data_notes=data.notes,
        network_warnings=(*inputs.warnings_by_model[name], *run_warnings),
        # For each sweep over token positions, the tokens that stand at those positions. They label its heatmap.
        swept_tokens=tuple(find_swept_tokens(name, inputs)),
        weight_digests={
            evaluation.seed: str(evaluation.weights.digest) for evaluation in evaluations if evaluation.model == name
        },
    )


def _count_classes(data: Dataset) -> int:
    """Return the number that the manifest records as the model's number of classes.

    For multiple-choice prompts, it is the largest number of choices of any prompt. For other texts of a language model,
    it is the size of the vocabulary. For regression and segmentation, it is the number of the network's outputs.
    """
    prompts = get_prompts(data)
    if prompts and prompts.choices:
        return max(map(len, prompts.choices))
    return (data.vocabulary_size or len(data.classes)) if data.target_type is CLASS_TARGETS else data.num_outputs
