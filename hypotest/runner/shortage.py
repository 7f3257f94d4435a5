"""What a run says when memory has run out and no batch may shrink."""

from collections.abc import Iterator
from contextlib import contextmanager

from hypotest.lab.memory import is_out_of_memory
from hypotest.spec.errors import RunError


@contextmanager
def needing_memory(network: str, step: str | None = None) -> Iterator[None]:
    """`step` is one whose batch the plan sets."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        note = f'The "batch" of {step} shapes the result, so it is never made smaller unless the plan says so. '
        raise RunError(
            f"The device ran out of memory on {network}. {note * bool(step)}Free some memory, use fewer --workers or "
            "choose another --device, then run again. Finished work is kept."
        ) from error
