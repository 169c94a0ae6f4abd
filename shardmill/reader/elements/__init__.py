"""What elements and batches are made of, and how records become them."""
