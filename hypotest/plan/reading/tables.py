# MERGED
from hypotest.plan.reading.results import read_table as read_table
from hypotest.plan.reading.results import check_table_options as check_table_options
