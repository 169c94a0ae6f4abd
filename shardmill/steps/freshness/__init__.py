"""Decides whether a night has anything to build. It needs no Beam."""
