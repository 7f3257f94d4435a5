# MERGED
from hypotest.sources.networks.collector.preflight.model_context import TOLERATED_FRACTION as TOLERATED_FRACTION
from hypotest.sources.networks.collector.preflight.model_context import check_overlaps as check_overlaps
from hypotest.sources.networks.collector.preflight.model_context import _check_train_test_overlap as _check_train_test_overlap
from hypotest.sources.networks.collector.preflight.model_context import _check_duplicates as _check_duplicates
