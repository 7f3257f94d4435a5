# MERGED
from hypotest.sources.networks.flaws import match_leak_controls as match_leak_controls
from hypotest.sources.networks.flaws import find_uncontrolled_leaks as find_uncontrolled_leaks
from hypotest.sources.networks.flaws import _shuffles_away_labels as _shuffles_away_labels
