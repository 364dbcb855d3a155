"""The changes that a user asks for before conversion: a cut, and passes of their own."""
