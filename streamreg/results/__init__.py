"""What a fit says: estimates, tests, tables and rows."""
