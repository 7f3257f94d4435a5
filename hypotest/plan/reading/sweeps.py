# MERGED
from hypotest.plan.reading.sections import MAX_SWEEP_MEMBERS as MAX_SWEEP_MEMBERS
from hypotest.plan.reading.sections import expand_sweep as expand_sweep
