"""The `limits` section of a config. Each is set above real use, and stops a wrong file quickly."""

from __future__ import annotations

import pydantic

from shardmill.spec.base import Model, Size


class Limits(Model):
    row_bytes: Size = 64_000_000
    columns: pydantic.PositiveInt = 100_000
    nesting: int = pydantic.Field(default=64, ge=1, le=500)
    image_pixels: pydantic.PositiveInt = 178_000_000
    config_values: pydantic.PositiveInt = 500_000
    """After YAML's aliases are expanded."""

    def exceeded(self, name: str) -> str:
        return f"over `limits.{name}` ({getattr(self, name):,})"
