"""Predict what a design can decide, before it is run.

`simulation` estimates each verdict's probability and the required sample size. It draws studies with `draws`, under the
effects that `effect_sizes` takes from the plan or from a pilot. `feasibility` needs no assumed effect: it finds the
verdicts that no data could produce.
"""
