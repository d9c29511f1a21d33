"""CSV and its relatives. Arrow parses; this decides where rows end and what cells mean."""
