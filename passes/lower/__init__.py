"""Passes that adapt portable QDQ to one runtime."""
