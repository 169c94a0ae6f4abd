"""Works out `past` and `future` on rows that are in memory, for a build and for the encoder alike."""
