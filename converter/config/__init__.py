"""Options: declared once, as frozen models, for keywords, flags and files alike."""
