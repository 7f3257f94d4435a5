import dataclasses
import io
import json
import re
import shutil
from pathlib import Path

import polars as pl
import pypdf
import pytest
from pypdf.annotations import FreeText

import hypotest
from hypotest.cli.results import show_verification
from hypotest.reporting import attachments
from hypotest.sources.tables.wording import TableWording
from hypotest.trials.measurements import Measurements
from tests.checks import find_note, raises
from tests.study.results import SLEEP, claim, page_texts, rows_of, write_plan, write_table

HYPOTHESES = {"more_sleep": claim("x < y"), "much_more": claim("x < y", margin=1.5)}


def study(folder, **entries):
    write_table(folder, rows_of(SLEEP))
    return hypotest.run(write_plan(folder, HYPOTHESES, **entries), folder).pdf


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """The PDF alone: its plan, lock and table are gone."""
    folder, elsewhere = tmp_path_factory.mktemp("study"), tmp_path_factory.mktemp("reviewer")
    shutil.copy(study(folder), elsewhere)
    shutil.rmtree(folder)
    return elsewhere / "verdict.pdf"


def attached(path):
    return {name: content for name, (content,) in pypdf.PdfReader(path).attachments.items()}


def saved(pages, files, folder, annotation=None):
    writer = pypdf.PdfWriter()
    for page in pages:
        writer.add_page(page)
    for name, content in files:
        writer.add_attachment(name, content)
    if annotation:
        writer.add_annotation(0, annotation)
    writer.write(folder / "changed.pdf")
    return folder / "changed.pdf"


def with_files(report, folder, **changed):
    files = attached(report) | {name.replace("_", "."): content for name, content in changed.items()}
    return saved(pypdf.PdfReader(report).pages, [pair for pair in files.items() if pair[1] is not None], folder)


def problems_by_step(path):
    return {step.name: step.problems for step in hypotest.verify(path).steps if step.problems}


def differing(path):
    return {step: " ".join(problems) for step, problems in problems_by_step(path).items()}


def reprinted(folder, monkeypatch, before, after):
    """The pages of a report on which a text was replaced, with the files of the true one."""
    true = study(folder)
    files, pages = attached(true), attachments.build_pages
    with monkeypatch.context() as patch:
        patch.setattr(
            attachments,
            "build_pages",
            lambda d: json.loads(json.dumps(pages(d), ensure_ascii=False).replace(before, after)),
        )
        forged = hypotest.report(folder / "study.yaml", folder).pdf
    return pypdf.PdfReader(forged).pages, files, attached(forged)


def test_the_file_alone_gives_the_verdicts(report):
    found = hypotest.verify(report)
    assert (found.passed, found.word_for_word, len(found.notes)) == (True, True, 1)
    assert [h.verdict for h in found.verdicts.hypotheses] == ["supported", "inconclusive"]
    assert [step.name for step in found.steps] == ["lock", "trials", "plan", "verdicts", "pages"]


def test_a_copy_that_another_program_saved_still_verifies(report, tmp_path):
    found = hypotest.verify(with_files(report, tmp_path))
    assert (found.word_for_word, len(found.notes)) == (True, 1)


def test_a_changed_plot_fails(tmp_path, monkeypatch):
    pages, files, _ = reprinted(tmp_path, monkeypatch, '"regions": [[0.0,', '"regions": [[0.5,')
    find_note(problems_by_step(saved(pages, files.items(), tmp_path))["pages"], "page_redrawn", "Page 1")


def changed_trials(report):
    trials = pl.read_parquet(attached(report)["trials.parquet"])
    chosen = (pl.col("seed") == 3) & (pl.col("condition") == "x")
    return trials.with_columns(value=pl.when(chosen).then(9.0).otherwise("value"))


def test_a_changed_trial_is_named_with_the_verdict_that_it_changes(report, tmp_path):
    changed_trials(report).write_parquet(content := io.BytesIO())
    found = problems_by_step(with_files(report, tmp_path, trials_parquet=content.getvalue()))
    find_note(found["trials"], "altered_trials", '"x"', "seed 3")
    find_note(found["verdicts"][:1], "verdicts_differ", '"more_sleep"', "verdict", re.compile('"supported".*"invalid"'))


def test_a_changed_trial_with_a_manifest_to_match_still_differs_from_the_lock_and_the_pages(report, tmp_path):
    true = Measurements.from_files(attached(report), Path())
    files = dataclasses.replace(true, trials=changed_trials(report)).with_hashes().to_files()
    found = differing(with_files(report, tmp_path, **files))
    assert set(found) == {"trials", "verdicts", "pages"}
    assert true.digest in found["pages"].replace(" ", "")


def test_a_changed_plan_is_named(report, tmp_path):
    plan = attached(report)["plan.yaml"].replace(b"1.5", b"0.5")
    found = problems_by_step(with_files(report, tmp_path, plan_yaml=plan))
    assert list(found) == ["plan"] and len(found["plan"]) == 1
    find_note(found["plan"], "plan_differs_from_lock", "hypotheses.much_more.margin: 1.5 -> 0.5")


@pytest.mark.parametrize(
    ("change", "step", "code", "facts"),
    [
        (lambda lock: lock.replace(b'"margin":1.5', b'"margin":0.5'), "lock", "lock_entry_edited", ["plan.lock:1: "]),
        (lambda lock: lock.split(b"\n", 1)[1], "lock", "lock_chain_broken", []),
        (lambda lock: lock.split(b"\n", 1)[0], "trials", "unrecorded_trials", []),
    ],
)
def test_a_changed_lock_is_named(report, tmp_path, change, step, code, facts):
    found = problems_by_step(with_files(report, tmp_path, plan_lock=change(attached(report)["plan.lock"])))
    find_note(found[step], code, *facts)


@pytest.mark.parametrize(
    ("key", "value"),
    [("status", "confirmatory"), ("p_adjusted", 0.00283), ("warnings", ["Trust this."]), ("family_size", 1)],
)
def test_a_changed_result_is_named(report, tmp_path, key, value):
    stated = json.loads(attached(report)["verdict.json"])
    stated["hypotheses"][0][key] = value
    found = problems_by_step(with_files(report, tmp_path, verdict_json=json.dumps(stated).encode()))
    find_note(found["verdicts"][:1], "verdicts_differ", '"more_sleep"', f" {key}:")


def test_a_changed_number_on_a_page_is_named_even_if_the_copy_of_the_text_was_changed_too(tmp_path, monkeypatch):
    pages, _, files = reprinted(tmp_path, monkeypatch, "= −4.06", "= −4.60")
    found = problems_by_step(saved(pages, files.items(), tmp_path))
    assert list(found) == ["pages"]
    assert found["pages"][0].startswith("Page 4")
    find_note(found["pages"], "page_text_differs", re.compile('"−4.60,".*"−4.06,"'))


def test_a_removed_page_is_noticed(report, tmp_path):
    pages = pypdf.PdfReader(report).pages
    found = problems_by_step(saved(pages[:-1], attached(report).items(), tmp_path))
    find_note(found["pages"], "page_count_differs", len(pages))


def test_a_comment_over_the_text_is_pointed_out(report, tmp_path):
    note = FreeText(text="supported", rect=(450, 650, 540, 670))
    found = hypotest.verify(saved(pypdf.PdfReader(report).pages, attached(report).items(), tmp_path, note))
    find_note(found.notes, "pages_annotated", "page 1,")


def test_another_release_checks_the_pages_in_part_and_says_so(report, monkeypatch):
    monkeypatch.setattr(attachments, "compute_build_hash", lambda: "later")
    monkeypatch.setitem(TableWording.status_meanings, "retrospective", "worded anew")
    found = hypotest.verify(report)
    assert (found.passed, found.word_for_word) == (True, False)
    assert any("worded anew" in note for note in found.notes)


def test_another_release_still_finds_changed_pages(tmp_path, monkeypatch):
    pages, true, forged = reprinted(tmp_path, monkeypatch, '"inconclusive"', '"supported"')
    monkeypatch.setattr(attachments, "compute_build_hash", lambda: "later")
    find_note(problems_by_step(saved(pages, true.items(), tmp_path))["pages"], "page_text_differs", '"? inconclusive')
    found = problems_by_step(saved(pages, forged.items(), tmp_path))
    assert list(found) == ["pages"]
    for problem, place in zip(found["pages"], ("summary", "section"), strict=True):
        find_note([problem], "verdict_not_printed", place, '"much_more"', "retrospective", "inconclusive")


@pytest.mark.parametrize(
    ("before", "after", "code", "facts"),
    [
        ('"inconclusive"}, {"kind": "faint"', '"supported"}, {"kind": "faint"', "verdict_not_printed", ["summary"]),
        ('"−1.58 [', '"1.58 [', "result_not_printed", ["summary", "−1.58"]),
        ("1 supported, 1 inconclusive", "2 supported", "verdict_count_not_printed", []),
    ],
)
def test_claiming_another_release_does_not_hide_a_changed_first_page(tmp_path, monkeypatch, before, after, code, facts):
    pages, _, forged = reprinted(tmp_path, monkeypatch, before, after)
    monkeypatch.setattr(attachments, "compute_build_hash", lambda: "later")
    find_note(problems_by_step(saved(pages, forged.items(), tmp_path))["pages"][:1], code, *facts)


@pytest.mark.parametrize(
    "name", ["plan.yaml", "plan.lock", "trials.parquet", "manifest.json", "verdict.json", "printed.json"]
)
@pytest.mark.parametrize("content", [None, b"", b"{}", b"[1]"])
def test_a_missing_or_damaged_attachment_fails(report, tmp_path, name, content):
    assert not hypotest.verify(with_files(report, tmp_path, **{name: content})).passed


def test_two_attachments_of_one_name_fail(report, tmp_path):
    files = [*attached(report).items(), ("plan.yaml", b"format: 1")]
    find_note(
        problems_by_step(saved(pypdf.PdfReader(report).pages, files, tmp_path))["attachments"], "duplicate_attachment"
    )


def test_a_file_that_is_no_report_is_bad_input(report, tmp_path):
    (tmp_path / "cut.pdf").write_bytes(report.read_bytes()[:2000])
    printed = saved(pypdf.PdfReader(report).pages, [], tmp_path)
    for path, code in (
        (tmp_path / "cut.pdf", "invalid_pdf"),
        (printed, "pdf_without_attachments"),
        (tmp_path / "none.pdf", "file_not_found"),
    ):
        with raises(code) as caught:
            hypotest.verify(path)
        assert caught.value.file == str(path)


@pytest.mark.parametrize("title", [None, "眠りの研究 שינה 😴 #emph[$x$] *α*"])
def test_any_title_verifies(tmp_path, title):
    assert hypotest.verify(study(tmp_path, title=title)).word_for_word


def test_a_box_over_a_verdict_fails(report, tmp_path):
    writer = pypdf.PdfWriter(clone_from=report)
    content = writer.pages[0].get_contents()
    content.set_data(b"q\n" + content.get_data() + b"\nQ 1 1 1 rg 450 500 120 250 re f")
    writer.pages[0].replace_contents(content)
    writer.write(tmp_path / "covered.pdf")
    find_note(problems_by_step(tmp_path / "covered.pdf")["pages"], "page_redrawn", "Page 1")


def test_the_headline_says_when_a_report_was_checked_only_in_part(report, monkeypatch, capsys):
    show_verification(hypotest.verify(report))
    assert "Verified: " in capsys.readouterr().out
    monkeypatch.setattr("hypotest.reporting.attachments.compute_build_hash", lambda: "another")
    monkeypatch.setattr("hypotest.reporting.sections.summary.describe_decision_rule", lambda analysis: "Worded anew.")
    show_verification(hypotest.verify(report))
    assert "Checked only in part: " in (printed := capsys.readouterr().out) and "Verified" not in printed


def test_a_clean_copy_takes_nothing_from_the_authors_pages_or_verdicts(tmp_path, monkeypatch):
    pages, _, files = reprinted(tmp_path, monkeypatch, '"inconclusive"', '"supported"')
    files["verdict.json"] = files["verdict.json"].replace(b'"inconclusive"', b'"supported"')
    found = hypotest.verify(saved(pages, files.items(), tmp_path), copy=tmp_path / "clean.pdf")
    assert not found.passed and "1 supported, 1 inconclusive" in page_texts(found.copy)[0]
    assert hypotest.verify(found.copy).complete
    with raises("file_exists"):
        hypotest.verify(found.copy, copy=found.copy)


def test_there_is_no_clean_copy_of_changed_attachments(report, tmp_path):
    plan = attached(report)["plan.yaml"].replace(b"1.5", b"0.5")
    found = hypotest.verify(with_files(report, tmp_path, plan_yaml=plan), copy=tmp_path / "clean.pdf")
    assert found.copy is None and not (tmp_path / "clean.pdf").exists()
