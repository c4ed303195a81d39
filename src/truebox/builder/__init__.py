"""Building: try plans, and keep the fastest that passes."""
