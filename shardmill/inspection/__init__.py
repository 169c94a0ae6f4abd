"""Looking at datasets, ours or anyone's: what they hold, what deserves a look, and how two differ."""
