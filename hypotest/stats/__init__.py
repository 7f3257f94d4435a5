"""Statistical tests, Bayes factors and the decision rule, as functions of NumPy arrays.

This package knows nothing about plans or trials. Most functions handle many studies at once, along the leading axes of
their arrays: a real verdict has one study, and a power simulation has thousands.

Read the modules in the order in which data flows through them:

    samples: Summarises differences as an estimate and its variance components.
    rule: `DecisionRule` turns a sample into p-values, posterior probabilities and confidence bounds, with the help of
        `paired_tests`, `half_width` and `bayes`.
    evidence: Holds those results, and combines them over the comparisons of a prediction.
    decision: Corrects for multiple hypotheses and for looks (see `sequential`), and gives the verdicts.

`tasks` averages over the data sets of a benchmark, and `sign_test` tests whether one side wins in most seeds.
`agreement` tests whether a reviewer's rerun agrees with a report.
`frequentist` and `signflip` implement the textbook tests and intervals, `differences` handles round-off, and
`sample_size` searches for a sufficient number of seeds. `student_t` and `mcmc` fit two further Bayesian models,
which are reported as robustness checks and never affect a verdict. `model_cache` and `fit_cache` cache the compiled
MCMC model and its draws.
"""
