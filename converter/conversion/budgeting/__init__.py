"""Mixed precision by search: the most sensitive layers fall back until a budget is met."""
