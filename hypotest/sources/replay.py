# MERGED
from hypotest.sources.execution import ReplayResult as ReplayResult
from hypotest.sources.execution import replay_commands as replay_commands
