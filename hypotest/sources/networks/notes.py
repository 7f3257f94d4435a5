# MERGED
from hypotest.sources.networks.inspector import _attack_notes as _attack_notes
from hypotest.sources.networks.inspector import find_scope_notes as find_scope_notes
from hypotest.sources.networks.inspector import find_missing_control_notes as find_missing_control_notes
