"""What the CSV, text and JSON formats share."""
