"""Objects and lists that were saved as text, in a table's cell or a database's column."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from ...sim.support.files import is_too_deep

# The quote opens JSON text that was itself saved as JSON.
_START = re.compile(r'\s*(?:"?[\[{]|null\s*\Z)')


def saved_value(value: Any) -> Any:
    """What the text spells, in JSON or as pandas writes it. Anything else is returned as it is."""
    if not isinstance(value, str) or not _START.match(value):
        return value
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            parsed = parse(value.strip())
            return value if is_too_deep(parsed) else saved_value(parsed)
    return value
