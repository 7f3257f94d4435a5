# MERGED
from hypotest.plan.flaws import WIDE_MARGIN as WIDE_MARGIN
from hypotest.plan.flaws import find_boundary_flaws as find_boundary_flaws
