"""Infers whether dates such as 01/02/2024 have the day first, for a timestamp that has no `format`."""

from __future__ import annotations

from shardmill.errors import DataError
from shardmill.spec.features import AnyFeature, Timestamp
from shardmill.steps.fit.base import FitBlock, Fitter, Sees
from shardmill.validation.timestamps import DateOrders, find_orders
from shardmill.validation.vectors import items_of
from shardmill.versions.output import Output


class DateOrderFitter(Fitter[DateOrders]):
    sees = Sees.READABLE
    feature: Timestamp

    @staticmethod
    def is_needed(feature: AnyFeature) -> bool:
        return isinstance(feature, Timestamp) and not feature.format and not feature.expression

    def accumulate(self, block: FitBlock) -> DateOrders:
        return find_orders(items_of(block.columns, self.feature).values)

    def merge(self, first: DateOrders, second: DateOrders) -> DateOrders:
        return first.merge(second)

    def finish(self, state: DateOrders | None, feature: Timestamp, output: Output) -> Timestamp:
        orders = state or DateOrders()
        if orders.doubt:
            raise DataError(f"Feature {self.name!r} {orders.doubt}.\nSet its `format` to day-first or month-first.")
        return feature.model_copy(update={"format": orders.order or "iso"})
