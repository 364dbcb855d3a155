"""The stages of a conversion, put together."""
