"""`--precision auto`: the fastest result that is good."""
