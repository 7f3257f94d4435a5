# MERGED
from hypotest.plan.predictions.resolution import MOST_COMPARISONS as MOST_COMPARISONS
from hypotest.plan.predictions.resolution import MOST_TRIALS as MOST_TRIALS
from hypotest.plan.predictions.resolution import TooLargeError as TooLargeError
from hypotest.plan.predictions.resolution import Size as Size
