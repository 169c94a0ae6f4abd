"""The shuffle with lanes, which lets each rank download only its own share of a split."""
