"""Call `MODULE.FUNCTION` of this package with the keywords in `JSON`, and print its result."""

import importlib
import json
import sys

name, keywords = sys.argv[1:]
module, function = name.split(".")
result = getattr(importlib.import_module(f"{__package__}.{module}"), function)(
    **json.loads(keywords)
)
# On a line of its own, after whatever the tool has printed.
print(f"\n{json.dumps(result)}")
