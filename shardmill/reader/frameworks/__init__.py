"""Adapters that hand a Dataset to PyTorch or TensorFlow."""
