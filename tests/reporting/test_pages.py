"""What a reader finds in the PDF."""

import dataclasses
import functools

import pypdfium2
import pytest
import typst

import hypotest
from hypotest.analysis.results import CleanAccuracyResult
from hypotest.cli.results import show_result
from hypotest.reporting.claims import format_highlighted_effect, get_deciding_effect
from hypotest.reporting.figures import comparison as figures
from hypotest.reporting.figures.style import report_style
from hypotest.reporting.pdf.proofreading import find_missing_results
from hypotest.reporting.sections import overview
from hypotest.stats import mcmc
from tests.checks import find_note
from tests.sources.networks import studies as networks
from tests.study.results import SLEEP, claim, judged, page_texts, rows_of, text_of, write_plan, write_table

MARKUP = '#panic("x") $a^b$ *bold* _it_ <tag> @ref \\ // `raw`'


T_TEST = {"correction": "none", "skew": 0, "posterior": 0.5}


def report(folder, rows, hypotheses, **entries):
    write_table(folder, rows)
    return hypotest.run(write_plan(folder, hypotheses, **entries), folder).pdf


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    hypotheses = {
        "more": claim("x < y", margin=0.5),
        "less": claim("x > y", alternative=MARKUP),
        "chain": claim("0 < x < y"),
        "gap": claim("x < `$z_1$`"),
    }
    rows = rows_of(SLEEP | {"$z_1$": SLEEP["y"][:9]})
    return page_texts(report(tmp_path_factory.mktemp("study"), rows, hypotheses, title=MARKUP, analysis=T_TEST))


def test_the_first_page_has_a_row_for_each_claim(pages):
    assert "4 hypotheses: 1 supported, 1 refuted, 1 inconclusive, 1 invalid." in pages[0]
    assert "✓ supported retrospective p = 0.011" in pages[0]
    assert "Predicted: value under x is lower than under y by more than 0.5." in pages[0]
    assert "−1.58 [−2.29, −0.87]" in pages[0]  # R's 90% interval is -2.2930 to -0.8670
    assert 'under "$z_1$" is missing for seed 9' in pages[0]
    assert "hypotest verify verdict.pdf" in pages[0]


def test_a_section_has_both_analyses_in_sentences(pages):
    text = " ".join(pages)
    assert "Supported: value under x (0.75) was 1.58 lower than under y (2.33), over 10 seeds." in text
    assert "p = 0.011, and the posterior probability is" in text  # (1.58 - 0.5) / 0.389 on 9 df
    main, _, appendix = text.partition("Appendix")
    assert "t(9) = −4.06, p = 0.0028 dz = −1.28 [−2.12, −0.41] 17.3 34.4, 0.101" in appendix
    assert all(words in appendix and words not in main for words in ("Student-t", "Negation’s raw p", "Cauchy"))
    assert "Inconclusive: in the weakest of 2 comparisons, value under x was 0.8" in text


def test_markup_stays_text(pages):
    assert pages[0].replace(" ", "").partition("Hypotheses")[0].count(MARKUP.replace(" ", "")) == 2


def test_only_round_off_is_called_equal(tmp_path):
    rows = rows_of({"a": [3e-13] * 5, "b": [1e-13] * 5, "c": [0.1 + 0.2] * 5, "d": [0.3] * 5, "e": [1, 2, 4, 7, 9]})
    claims = {"tiny": claim("a > b"), "none": claim("c > d")}
    text = text_of(report(tmp_path, rows, claims, show={"tells_seeds_apart": {"terms": "e"}}))
    assert "a (3e−13) was 2e−13 higher than" in text and "c (0.3000) was the same as" in text


def test_an_inequality_needs_one_side_only(tmp_path):
    text = text_of(report(tmp_path, rows_of(SLEEP), {"h": claim("x != y")}))
    assert (
        "For the prediction, p = " in text
        and "p = 0.0028" in text
        and "two-sided where either direction counts)" in text
    )  # R's two-sided p
    assert "fails " not in text.partition("Hypotheses")[2] and "weakest" not in text


def test_a_sampler_that_did_not_converge_is_reported_without_its_estimates(tmp_path, monkeypatch):
    monkeypatch.setattr(mcmc, "MIN_ESS", 10**9)
    rows = [row for i in range(3) for row in rows_of({"x": SLEEP["x"], "y": [y + i for y in SLEEP["y"]]}, f"net{i}")]
    text = text_of(report(tmp_path, rows, {"h": claim("x < y", model=["net0", "net1", "net2"])}))
    assert "The sampler did not converge" in text and "R-hat 1" not in text


def test_a_list_of_models_gets_a_forest_plot_with_a_new_model(tmp_path):
    rows = [row for i in range(3) for row in rows_of({"x": SLEEP["x"], "y": [y + i for y in SLEEP["y"]]}, f"net{i}")]
    text = text_of(report(tmp_path, rows, {"h": claim("x < y", model=["net0", "net1", "net2"])}))
    assert all(words in text for words in ("x < y across models", "The average model", "A new model"))


def test_greek_is_drawn_and_a_font_that_is_missing_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(typst, "Fonts", functools.partial(typst.Fonts, include_system_fonts=False))
    write_table(tmp_path, rows_of({name: values[:2] for name, values in SLEEP.items()}))
    result = hypotest.run(write_plan(tmp_path, {"ύπνος": claim("x < y")}, title="Ἡ ὑπόθεση: 睡眠, 수면"), tmp_path)
    (warning,) = result.warnings
    find_note([warning], "missing_font", "睡眠수면", "Noto Sans CJK")
    assert "Ἡ ὑπόθεση" in text_of(result.pdf) and "ύπνος" in text_of(result.pdf)


@pytest.mark.parametrize(
    ("count", "stem", "sign"),
    [(10, "h", "It holds."), pytest.param(30, "h", "It holds.", marks=pytest.mark.slow), (40, "long_" * 14, "")],
)
def test_the_first_page_stands_alone_and_nothing_leaves_the_margins(tmp_path, count, stem, sign):
    long = "Κατακαημένοσχεδόνατελείωτοόνομα" * 3
    rows = rows_of({name: values[:2] for name, values in (SLEEP | {long: SLEEP["y"]}).items()})
    hypotheses = {f"{stem}{number}x": claim("x < y" if number else f"x < {long}") for number in range(count)}
    pdf = report(tmp_path, rows, hypotheses)
    first = page_texts(pdf)[0].replace(" ", "")
    assert all(words.replace(" ", "") in first for words in (*hypotheses, sign, "Error rate", "hypotest verify"))
    document = pypdfium2.PdfDocument(pdf)
    for number, page in enumerate(page.get_textpage() for page in document):
        margin = 54 if number else 40  # 20 mm are 57 points, and the first page's 15 mm are 43
        boxes = [page.get_rect(index) for index in range(page.count_rects())]
        assert min(box[0] for box in boxes) > margin and max(box[2] for box in boxes) < 596 - margin
    assert f"page1of{len(document)}" in first
    assert set(hypotheses) < {mark.get_title() for mark in document.get_toc()}
    document.close()
    assert not list(find_missing_results(page_texts(pdf), hypotest.verify(pdf).verdicts))


@pytest.mark.parametrize("level", [0.5, 1.23456e9, -1.2345e-7])
def test_the_numbers_on_an_axis_are_whole_however_long(tmp_path, level):
    rows = rows_of({name: [level * (1 + value / 1000) for value in values] for name, values in SLEEP.items()})
    (comparison,) = judged(tmp_path, rows, {"h": claim("x < y")})["h"].comparisons
    figures.draw_comparison(comparison, "seed")
    with report_style():
        levels, differences = (axes.get_tightbbox() for axes in figures._canvas().axes)
    assert levels.x0 >= 0 and differences.x0 >= levels.x1


def test_a_failed_control_is_told_with_its_models_on_the_first_page_and_in_the_terminal(tmp_path, capsys):
    write_table(tmp_path, rows_of({"x": [0.91, 0.93], "y": [0.9, 0.91]}, "good") + rows_of({"x": [0.1, 0.9]}, "bad"))
    controls = {"learned": {"model": ["good", "bad"], "predict": "x > 0.5"}}
    result = hypotest.run(
        write_plan(tmp_path, {"h": claim("x ~ y", model="good", margin=0.5, accept="wide_margin")}, controls=controls),
        tmp_path,
    )
    show_result(result)
    printed = " ".join(capsys.readouterr().out.split())
    assert all("1 of 1 control failed: learned (for bad)." in text for text in (page_texts(result.pdf)[0], printed))
    assert "50 percentage points" in printed


def test_a_short_first_page_gives_up_the_clean_accuracy_then_the_prediction_then_the_prose(tmp_path):
    hypotheses = {"first": claim("y > x", alternative="It comes first."), "h": claim("x < y")}
    verdicts = judged(tmp_path, rows_of(SLEEP), hypotheses)
    robust = dataclasses.replace(verdicts["h"], clean=(CleanAccuracyResult(label="m", mean=0.809),))
    verdicts = dataclasses.replace(verdicts, hypotheses=(verdicts["first"], robust))
    facts = ["Clean accuracy: m 80.9%", "is lower than", "It holds."]
    for position, detail in enumerate(["everything", "prediction", "prose", "name"]):
        table = str(overview.build_overview_table(verdicts, {"first": [], "h": []}, detail))
        assert ("is higher than" in table) == (detail != "name")  # The first claim keeps its prediction longer.
        assert [fact for fact in facts if fact in table] == facts[position:]


@pytest.mark.parametrize(
    ("predict", "margin", "verdict", "end"),
    [
        ("x < y", 0.5, "supported", "−0.87"),
        ("x < y", 3, "refuted", "−2.29"),
        ("y > x", 0.5, "supported", "0.87"),
        ("x ~ y", 3, "supported", "−2.29"),
        ("x ~ y", 0.5, "refuted", None),
        ("x != y", 3, "refuted", "−2.29"),
        ("0 < y - x", 0.5, "supported", "0.87"),
        ("y > x - 1", 0, "supported", "0.87"),
    ],
)
def test_the_bound_in_bold_is_the_one_that_faces_the_margin(tmp_path, predict, margin, verdict, end):
    result = judged(tmp_path, rows_of(SLEEP), {"h": claim(predict, margin=margin)}, analysis=T_TEST)["h"]
    (bold,) = (
        part["body"]
        for part in format_highlighted_effect(result, get_deciding_effect(result))
        if isinstance(part, dict)
    )
    assert (result.verdict, bold) == (verdict, end or "−0.70")  # R's 90% and 95% intervals


def test_a_long_study_tells_its_notes_in_words_on_the_first_page_and_a_sweep_its_statements_once(tmp_path):
    rows = [row for i in range(14) for row in rows_of({"x": [0.61, 0.63], "y": [0.9, 0.91]}, f"net{i}")]
    sweep = claim("x < y", sweep={"model": [f"net{i}" for i in range(14)]}, null="Nothing differs.")
    same = claim("x ~ y", model="net0", margin=0.5)
    pdf = report(tmp_path, rows, {"each": sweep, "wide": same | {"accept": "wide_margin"}}, known="We saw net3.")
    first = page_texts(pdf)[0]
    assert all(words in first for words in ("p-value", "is within 0.5 of that under y", "50 percentage points"))
    assert "accepts wide_margin; note 1" in first and "We saw net3." in first and "†" not in first
    assert text_of(pdf).count("Nothing differs.") == 1
    assert not list(find_missing_results(page_texts(pdf), hypotest.verify(pdf).verdicts))


def test_many_small_sweeps_keep_their_words_on_the_first_page(tmp_path):
    rows = [row for i in range(3) for row in rows_of({"x": [0.61, 0.63], "y": [0.9, 0.91]}, f"net{i}")]
    sweep = {"model": ["net0", "net1", "net2"]}
    hypotheses = {f"h{i}": claim(f"x < y - {i / 100}", sweep=sweep, alternative=f"Words {i} hold.") for i in range(15)}
    pdf = report(tmp_path, rows, hypotheses | {"alone": claim("x < y", model="net0", alternative="So does this.")})
    first = page_texts(pdf)[0]
    assert all(f"h{i} Words {i} hold." in first for i in range(15)) and "alone So does this." in first
    assert first.partition("Verdict")[2].count("net2") == 15
    assert not list(find_missing_results(page_texts(pdf), hypotest.verify(pdf).verdicts))


@pytest.mark.parametrize("unit", ["example", "seed"])
def test_one_networks_figure_draws_the_differences_of_its_examples(tmp_path, monkeypatch, unit):
    drawn, bars_of = [], figures.compute_histogram
    monkeypatch.setattr(figures, "compute_histogram", lambda singles: drawn.append(bars_of(singles)) or drawn[-1])
    plan = networks.write_plan(tmp_path, seeds=1, analysis={"unit": unit}, show={})
    result = hypotest.run(plan, tmp_path)
    centres, counts, _ = drawn[0]
    assert f"Number of {'example' if unit == 'example' else 'block'}s" in text_of(result.pdf)
    assert counts.sum() == (597 if unit == "example" else 100)
    if unit == "example":
        assert set(centres) <= {-100, 0, 100}  # percentage points
        assert centres @ counts / 597 / 100 == pytest.approx(result.verdicts["harm"].comparisons[0].estimate)


def test_a_report_of_very_many_hypotheses_leaves_their_figures_to_the_export(tmp_path, monkeypatch):
    monkeypatch.setattr("hypotest.reporting.sections.hypotheses.MAX_HYPOTHESES_WITH_FIGURES", 1)
    pdf = report(tmp_path, rows_of(SLEEP), {"more": claim("x < y"), "less": claim("x > y")})
    assert "leaves out their figures" in text_of(pdf) and "Each seed" not in text_of(pdf).partition("Methods")[0]
    hypotest.export(pdf, to=tmp_path / "export")
    assert sum("Each seed" in path.read_text() for path in (tmp_path / "export").rglob("*.svg")) == 2
