# MERGED
from hypotest.lab.models.architectures.layers import _SCALAR_GAIN as _SCALAR_GAIN
from hypotest.lab.models.architectures.layers import ShiftedConv as ShiftedConv
from hypotest.lab.models.architectures.layers import Scalars as Scalars
from hypotest.lab.models.architectures.layers import apply_he_init as apply_he_init
from hypotest.lab.models.architectures.layers import apply_fixup_init as apply_fixup_init
