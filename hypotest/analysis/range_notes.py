# MERGED
from hypotest.analysis.hypothesis_result import NEAR_CHANCE as NEAR_CHANCE
from hypotest.analysis.hypothesis_result import NEAR_CEILING as NEAR_CEILING
from hypotest.analysis.hypothesis_result import floor_and_ceiling_notes as floor_and_ceiling_notes
from hypotest.analysis.hypothesis_result import wide_margin_notes as wide_margin_notes
