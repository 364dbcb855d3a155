"""The steps that decide a plan. `recipe.py` puts them in order."""
