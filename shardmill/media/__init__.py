"""Images, masks and audio, for the build and the reader alike."""
