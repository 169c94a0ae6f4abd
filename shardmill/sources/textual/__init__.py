"""The text formats, and what they share."""
