"""Passes that carry out a plan, as portable QDQ."""
