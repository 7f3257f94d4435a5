"""`compare`, which answers a question about existing results without a plan file.

It writes an ordinary plan with a `table`, and judges it with the same code as `run`. Start reading at `judging`.

- `inputs` turns files, patterns, data frames and lists of numbers into the path of a table.
- `plan_text` writes the plan, from the options that `hypotest.spec.compare_options` lists.
- `table_contents` finds the methods and the columns of a table.
- `errors` rewords the errors of that plan, which the user has never seen, in terms of the options.
- `result` has the object that `compare` returns.
"""

from hypotest.study.comparison.judging import compare
from hypotest.study.comparison.result import CompareResult

__all__ = ["CompareResult", "compare"]
