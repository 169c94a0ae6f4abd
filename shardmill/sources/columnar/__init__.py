"""The binary formats of tables and arrays, and what they share."""
