"""Local models of an objective: its derivatives, their price, and curvature estimates."""
