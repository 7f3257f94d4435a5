# MERGED
from hypotest.plan.names import select as select
from hypotest.plan.names import select_one as select_one
from hypotest.plan.names import unknown as unknown
