"""Batches from TFRecords at training time, without TensorFlow."""
