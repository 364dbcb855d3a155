"""Meeting an accuracy budget, by widening the layers that cost it most."""
