"""Adapters that hand a Dataset to PyTorch, TensorFlow, Arrow or pandas."""
