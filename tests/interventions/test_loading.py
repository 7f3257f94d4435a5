"""A transformers model is loaded from the place that the plan names, and gets its prompts as it would by hand."""

import shutil
from pathlib import Path

import pytest
import torch

from tests.checks import raises
from tests.interventions.studies import SIZES, WORDS, close, measurements, on_texts, rows, scores, tiny, write_rows

CASE = Path(__file__).parents[1] / "cases/networks/double_start_token"


@torch.no_grad()
def by_hand(model, tokenizer):
    logits = (model(torch.tensor([tokenizer.encode(row["prompt"])])).logits[0, -1] for row in rows())
    return [own.log_softmax(0)[WORDS.index(row["answer"].strip())] for own, row in zip(logits, rows(), strict=True)]


def with_options(architecture, **options):
    return on_texts("gpt2") | {"models": {"m": {"architecture": architecture, "pretrained": True, "options": options}}}


@pytest.fixture
def two_models(tmp_path):
    """The folders gpt2 and llama, and the scores of the second."""
    write_rows(tmp_path)
    tiny(tmp_path, "gpt2")
    return by_hand(*tiny(tmp_path, "llama"))


def test_a_subfolder_gives_its_own_weights(tmp_path, two_models):
    shutil.move(tmp_path / "llama", tmp_path / "gpt2" / "early")
    close(scores(tmp_path, {}, **with_options("hf:./gpt2", subfolder="early"))["intact"], two_models)


def test_a_revision_gives_its_own_weights_and_is_named_in_the_report(tmp_path, two_models):
    repository = tmp_path / "cache" / "models--lab--tiny"
    (repository / "refs").mkdir(parents=True)
    for revision, kind, commit in (("main", "gpt2", "a" * 40), ("step0", "llama", "b" * 40)):
        shutil.copytree(tmp_path / kind, repository / "snapshots" / commit)
        (repository / "refs" / revision).write_text(commit)
    plan = with_options("hf:lab/tiny", revision="step0", cache_dir=str(tmp_path / "cache"), local_files_only=True)
    close(scores(tmp_path, {}, **plan)["intact"], two_models)
    assert measurements(tmp_path / "study.yaml").manifest.models["m"].hub_commit == "b" * 40


def test_a_folder_has_no_revisions(tmp_path, two_models):
    with raises("revision_of_folder"):
        scores(tmp_path, {}, **with_options("hf:./gpt2", revision="step0"))


def test_a_prompt_that_has_its_start_token_gets_no_second(tmp_path):
    plan = shutil.copytree(CASE, tmp_path / "case") / "plan.yaml"
    assert measurements(plan).trials["value"].item() == pytest.approx(-0.16984, abs=1e-5)


def test_written_out_markers_of_a_classifier_are_not_doubled(tmp_path):
    tiny(tmp_path, "bert")
    write_rows(tmp_path, [row | {"marked": f"[CLS] {row['prompt']} [SEP]"} for row in rows()])
    actual = scores(tmp_path, {"marked": {"text": "marked"}}, **on_texts("bert"))
    close(actual["marked"], actual["intact"])


def saved(folder, model):
    tokenizer = tiny(folder, "gpt2")[1]
    write_rows(folder)
    for part in (model, tokenizer):
        part.save_pretrained(folder / "other")
    return model.eval(), tokenizer


def test_a_decoder_for_conditional_generation_is_a_language_model(tmp_path):
    import transformers

    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Gemma3Config(
        text_config=SIZES | {"num_key_value_heads": 2, "head_dim": 8},
        vision_config=vision | {"image_size": 8, "patch_size": 4},
        mm_tokens_per_image=4,
    )
    expected = by_hand(*saved(tmp_path, transformers.Gemma3ForConditionalGeneration(config)))
    close(scores(tmp_path, {}, **on_texts("other"))["intact"], expected)


def test_an_encoder_decoder_is_not_taken_for_a_classifier(tmp_path):
    import transformers

    config = transformers.T5Config(vocab_size=len(WORDS), d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    saved(tmp_path, transformers.T5ForConditionalGeneration(config))
    with raises("unsupported_model_type"):
        scores(tmp_path, {}, **on_texts("other"))
