"""Publish: describes the new version, checks it, and moves `latest` to it."""
