"""FitFeatures: learns from whole columns what the config left open, such as a label's classes."""
