# MERGED
from hypotest.stats.frequentist import share_of as share_of
