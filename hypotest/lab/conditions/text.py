"""Other texts for the same examples."""

from hypotest.lab.conditions.kind import Means, Use, apply, check, with_pixels
from hypotest.lab.data.dataset import Dataset
from hypotest.lab.data.texts import Texts
from hypotest.lab.setting import Findings, Setting, described
from hypotest.lab.subjects import Subject
from hypotest.spec.conditions.kind import Step
from hypotest.spec.conditions.text import Text
from hypotest.spec.errors import InputError


@apply.register
def _apply(step: Text, subject: Subject, earlier: tuple[Step, ...], means: Means) -> Subject:
    return with_texts(subject, step.text)


def with_texts(subject: Subject, column: str) -> Subject:
    texts = texts_of(subject.data, column)
    return with_pixels(subject, lambda images, ids: texts.other(images.source(images.root, ids), column))


def texts_of(data: Dataset, column: str) -> Texts:
    """The data's texts, of which the column's are then tokenised."""
    if not isinstance(data.records, Texts):
        problem = f'"{column}" is no column of texts, as the data is {described(data)}.'
        raise InputError(problem, "Name a condition, or give the data a file with texts: {path: ..., text: COLUMN}.")
    data.records.other(0, column)
    return data.records


@check.register
def _check(step: Text, setting: Setting, use: Use) -> Findings:
    texts_of(setting.data, step.text)
    return ()
