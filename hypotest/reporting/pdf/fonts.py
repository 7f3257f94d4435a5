# MERGED
from hypotest.reporting.pdf.typesetting import BUNDLED_FONT_FOLDER as BUNDLED_FONT_FOLDER
from hypotest.reporting.pdf.typesetting import find_unbundled_characters as find_unbundled_characters
from hypotest.reporting.pdf.typesetting import check_fonts as check_fonts
