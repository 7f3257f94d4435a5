# MERGED
from hypotest.lab.data.reading import assemble as assemble
