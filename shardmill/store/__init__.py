"""Datasets on disk: manifests, shards, versions and publishing."""
