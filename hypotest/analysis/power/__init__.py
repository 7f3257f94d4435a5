"""Power analysis: estimate how likely each verdict is, before a plan is run.

- `effect_sizes` takes the expected effects from the plan or from a pilot.
- `draws` simulates results that have those effects.
- `simulation` judges the simulated results, to estimate each verdict's probability and the required sample size.
- `feasibility` finds the verdicts that no results could produce, for example because there are too few seeds.

Start at `simulation`.
"""
