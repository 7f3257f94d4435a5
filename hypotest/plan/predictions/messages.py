"""Completing the messages of the prediction parser and resolver, which know only the text before them."""

from collections.abc import Iterator
from contextlib import contextmanager

from hypotest.spec.errors import InputError, Quote


@contextmanager
def wording(owner: str, key: str, index: int) -> Iterator[None]:
    """Make `owner` the subject of an input error raised inside, and place it at item `index` of `key`."""
    try:
        yield
    except InputError as error:
        if error.where is None:
            error.problem = f"{owner} {error.problem}"
            error.where = (key, index)
            if error.quote:
                text, start, end = error.quote
                shift = len(key) + 2
                error.quote = Quote(f"{key}: {text}", start + shift, end + shift)
        raise
