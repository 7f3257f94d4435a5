# MERGED
from hypotest.sources.networks.collector.preflight.checked_inputs import check_input_gradient as check_input_gradient
