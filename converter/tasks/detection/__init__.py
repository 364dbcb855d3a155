"""Detectors: how their outputs become boxes, and how those are compared and scored."""
