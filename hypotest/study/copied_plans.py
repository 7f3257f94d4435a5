# MERGED
from hypotest.study.preflight import with_seen_hypotheses as with_seen_hypotheses
