"""Local and remote files: checked on the way in, whole or not at all on the way out."""
