"""Ways to improve on a point."""
