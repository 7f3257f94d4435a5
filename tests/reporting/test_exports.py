"""The LaTeX table, the Markdown summary, the figures, and a result in a notebook."""

import re
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import pypdf
import pytest
from markdown_it import MarkdownIt

import hypotest
from hypotest.reporting.blocks import paragraph, strong
from hypotest.reporting.markup.markdown import render_markdown
from tests.checks import raises
from tests.study.results import SLEEP, claim, rows_of, text_of, write_plan, write_table

TITLE = r"50% of $x_1$ & <b>#2</b> {a}^b \input{c} ~ *d* | [e](f) `g` --h 'i' @j"
NAME = r"a|b_*c* <i>$d$ \e 100% #f"


class Page(HTMLParser):
    """The tags of some HTML, and the text that follows each."""

    def __init__(self, html):
        super().__init__()
        self.parts = []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.parts.append([tag, dict(attributes).get("src", "")])

    def handle_data(self, data):
        self.parts[-1][1] += data.strip("\n")

    def texts(self, tag):
        return [text for kind, text in self.parts if kind == tag]


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    write_table(folder := tmp_path_factory.mktemp("study"), rows_of(SLEEP))
    hypotheses = {NAME: claim("x < y", alternative=TITLE), "reverse": claim("x > y + 3")}
    return hypotest.run(
        write_plan(folder, hypotheses, title=TITLE, analysis={"correction": "none", "skew": 0, "posterior": 0.5}),
        folder,
    )


# R's t.test on Student's sleep data: -1.58 with the 90% interval [-2.2930, -0.8670], and one-sided p = 0.001416.
ROW = [
    NAME,
    "value under x is lower than under y",
    "value under x (0.75) was 1.58 lower than under y (2.33), over 10 seeds",
    "−1.58 [−2.29, −0.87]",
    "0.0014",
    "supported (retrospective)",
]


def test_markdown_has_the_numbers_and_keeps_text_as_text(result, tmp_path):
    done = hypotest.export(result.pdf, to=tmp_path)
    page = Page(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(done.markdown.read_text("utf-8")))
    assert (page.texts("h1"), page.texts("h2"), page.texts("td")[:6]) == ([TITLE], [NAME, "reverse"], ROW)
    assert not {"b", "i", "em", "a", "code"} & {kind for kind, _ in page.parts}
    assert [tmp_path / source for source in page.texts("img")] == [
        file for file in done.figures if file.suffix == ".svg"
    ]


def test_whitespace_in_a_users_text_starts_no_markdown_block():
    blocks = [paragraph("\n    - a\n\n# b "), paragraph(strong("Null:"), " ", "c\n> d\n")]
    assert render_markdown(blocks) == "\\- a \\# b\n\n**Null:** c \\> d\n"


def test_each_figure_is_a_vector_file_twice(result):
    done = hypotest.export(result.pdf.parents[2] / "study.yaml", result.pdf.parents[2])
    assert [file.name for file in done.figures][2:] == ["02-reverse.pdf", "02-reverse.svg"]
    assert done.latex == result.pdf.parent / "export/verdicts.tex"
    (page,) = pypdf.PdfReader(done.figures[0]).pages
    assert "x − y" in page.extract_text() and not page.images
    assert "x − y" in "".join(ElementTree.parse(done.figures[1]).getroot().itertext())


def test_latex_has_no_command_of_the_users(result, tmp_path):
    text = hypotest.export(result.pdf, to=tmp_path).latex.read_text("utf-8")
    assert text.isascii() and r"\input" not in text and r"$-$1.58 {[}$-$2.29, $-$0.87{]} & 0.0014" in text
    rows = [line for line in text.splitlines() if line.endswith(r"\\")]
    assert [len(re.findall(r"(?<!\\)&", row)) for row in rows] == [5, 5, 5]
    assert not re.search(r"(?<!\\)[%#_]", text.partition("\n")[2])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("most_floating", [14, 1])
def test_latex_compiles_to_the_same_text(result, tmp_path, monkeypatch, most_floating):
    monkeypatch.setattr("hypotest.reporting.markup.latex.MAX_FLOATING_TABLE_ROWS", most_floating)
    first = hypotest.export(result.pdf, to=tmp_path).latex.read_text("utf-8").partition("\n")[0]
    packages = "".join(re.findall(r"\\usepackage\S*\}", first))
    body = r"\usepackage{lmodern}\begin{document}\input{verdicts}\end{document}"
    (tmp_path / "main.tex").write_text(r"\documentclass{article}" + packages + body)
    log = subprocess.check_output(["pdflatex", "-interaction=nonstopmode", "main"], cwd=tmp_path, text=True)
    printed = text_of(tmp_path / "main.pdf").replace(" ", "")
    assert "Overfull" not in log and TITLE.replace(" ", "") in printed and NAME.replace(" ", "") in printed


def test_a_notebook_shows_a_table_and_the_figures(result):
    page = Page(result._repr_html_())
    assert (page.texts("h3"), page.texts("td")[:6]) == ([TITLE], ROW)
    assert page.texts("h4") == [NAME, "reverse"] and not page.texts("i")
    assert [source[:26] for source in page.texts("img")] == ["data:image/svg+xml;base64,"] * 2


def test_what_is_no_report_is_refused(tmp_path):
    with raises("report_not_found"):
        hypotest.export(write_plan(tmp_path, {"h": claim("x < y")}), tmp_path)
    with raises("file_not_found"):
        hypotest.export(tmp_path / "verdict.pdf")


def test_in_a_table_without_conditions_a_scatter_has_a_point_for_each_model(tmp_path):
    (tmp_path / "results.csv").write_text(
        "model,seed,acc,loss\nsgd,0,0.8,1\nsgd,1,0.7,2\nlion,0,0.9,3\nlion,1,0.85,5\n"
    )
    show = {"both": {"measure": ["acc", "loss"], "terms": ["sgd", "lion"], "figure": "scatter"}}
    plan = write_plan(tmp_path, {"h": claim("lion > sgd", measure="acc")}, show=show)
    done = hypotest.export(hypotest.run(plan, tmp_path).pdf)
    (scatter,) = (file for file in done.figures if file.suffix == ".svg" and "both" in file.name)
    assert {"acc", "loss", "sgd", "lion"} <= set(ElementTree.parse(scatter).getroot().itertext())
