# MERGED
from hypotest.stats.half_width import assumed_skewness as assumed_skewness
from hypotest.stats.half_width import SkewCriticalValues as SkewCriticalValues
