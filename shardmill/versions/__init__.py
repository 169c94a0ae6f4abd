"""The versions in an output folder: manifests, drafts, `latest` and their history."""
