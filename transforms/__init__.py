"""Shardmill in your own Beam pipeline. `shardmill build` is `ReadSources` followed by `WriteDataset`."""

from shardmill.steps.read.blocks import Block
from shardmill.transforms.dataset import ReadDataset
from shardmill.transforms.read import ReadSources
from shardmill.transforms.write import WriteDataset

__all__ = ["Block", "ReadDataset", "ReadSources", "WriteDataset"]
