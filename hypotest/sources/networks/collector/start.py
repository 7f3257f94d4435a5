# MERGED
from hypotest.sources.networks.collector.assignment import Made as Made
from hypotest.sources.networks.collector.assignment import Start as Start
