"""`measure`, which tries conditions on a module in memory without a plan file.

It writes an ordinary plan that has no hypotheses and lists the conditions under `show`. It then validates and runs that
plan in the same way as `hypotest run`. Start reading at `measuring`.

- `plan_text` writes the plan, with placeholders for the module, the data, functions and vectors.
- `errors` rewords the errors of that plan, which the user has never seen, in terms of the call's arguments.
- `result` has the object and the data frame that `measure` returns.

`hypotest.sources.networks.collector.in_memory` runs the trials.
"""

from hypotest.study.measurement.measuring import measure
from hypotest.study.measurement.result import Measurement

__all__ = ["Measurement", "measure"]
