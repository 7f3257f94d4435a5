# MERGED
from hypotest.plan.reading.file import PROSE_KEYS as PROSE_KEYS
from hypotest.plan.reading.file import CURLY_QUOTES_REMEDY as CURLY_QUOTES_REMEDY
from hypotest.plan.reading.file import normalize_whitespace as normalize_whitespace
from hypotest.plan.reading.file import is_in_curly_quotes as is_in_curly_quotes
from hypotest.plan.reading.file import seems_cut_by_comment as seems_cut_by_comment
from hypotest.plan.reading.file import suggest_quoting as suggest_quoting
from hypotest.plan.reading.file import suggest_syntax_fix as suggest_syntax_fix
