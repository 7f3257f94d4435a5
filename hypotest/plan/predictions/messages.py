# MERGED
from hypotest.plan.predictions.grammar import wording as wording
