# MERGED
from hypotest.reporting.sections.inputs import code_section as code_section
