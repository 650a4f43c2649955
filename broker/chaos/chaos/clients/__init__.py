"""Applications: each has one connection at a time, and makes another when it loses that."""
