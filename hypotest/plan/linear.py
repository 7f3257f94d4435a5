# MERGED
from hypotest.plan.design import LinearCombination as LinearCombination
