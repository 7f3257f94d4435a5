# MERGED
from hypotest.reporting.sections.inputs import commands_section as commands_section
