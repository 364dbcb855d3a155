"""The passes that only this target needs."""
