"""Random typed expressions, asked of plait and of PostgreSQL, and the differences between the answers."""
