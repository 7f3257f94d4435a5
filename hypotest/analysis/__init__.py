"""Compute verdicts from tables of trials. This package never imports torch.

Start at `evaluation.compute_verdicts`. For each look (an interim or the final analysis), the work goes through
these modules:

    pairing: Gets each comparison's trials from `trial_lookup` and subtracts them, giving a `ComparisonData`. `blocks`
        adds the variance that comes from sampling examples, `benchmark` combines the runs on several tasks, and
        `calibration_bias` allows for the bias of the calibration error.
    hypothesis_tests: Applies the decision rule of the `stats` package, and checks the controls. Under looks over
        examples, `early_checks` finds the first look at which each control clearly holds.
    invalidation: Decides whether a flaw in the study invalidates a verdict.
    hypothesis_result: Builds the reported result with `comparison_result`, `benchmark_result`, `inconclusive` and
        `robustness`.

`results` defines the contents of verdict.json, and `verdict_diff` compares two such files. `inspector` is the interface
through which a source adds its own checks, and `applicable_checks` says which checks apply to a report of an earlier
release. The subpackage `shown` computes the results of `show` entries, and `power` estimates a study's power.
`effects`, `interpretation` and `plot_data` derive what the report presents from the results, so that the report
computes nothing.
"""
