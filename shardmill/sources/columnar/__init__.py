"""What the formats that come as typed Arrow columns share."""
