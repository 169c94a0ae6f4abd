"""What each feature of a split holds: exact totals, summaries of a sample, and drift between two of them."""
