"""Turns the plain functions of `shardmill.steps` into steps of a Beam graph.

The graph has one leaf and no tagged outputs, since Beam's Dask runner mishandles both. So a step
may yield several types of element, and each consumer picks its own.
"""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from types import UnionType
from typing import Any, Concatenate, ParamSpec, SupportsIndex

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton
from apache_beam.transforms.window import GlobalWindows

from shardmill.steps.monitor import Monitor
from shardmill.steps.visibility import WorkerCheck
from shardmill.transforms.internals import StatelessFn, UntypedTransform


@dataclass(frozen=True, eq=False)
class _Call:
    """A function, with those of its arguments that are known before the pipeline runs."""

    function: Callable[..., Any]
    wiring: Wiring

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """Pickles only a reference where the workers are threads. Beam would copy and compress each argument."""
        if not self.wiring.is_local:
            return super().__reduce_ex__(protocol)
        _local_calls[id(self)] = self
        return _local_call, (id(self),)

    def watched(self, outputs: Iterator[Any]) -> Iterator[Any]:
        """Passes a step's outputs on, and lets the monitor see the work that makes each."""
        if self.wiring.check:
            self.wiring.check.require_seen()
        while True:
            try:
                with self.wiring.monitor.working():
                    output = next(outputs, _END)
            except Exception as error:
                if self.wiring.on_failure:
                    self.wiring.on_failure(error)
                raise
            if output is _END:
                return
            yield output


Arguments = ParamSpec("Arguments")
_END = object()
_local_calls: weakref.WeakValueDictionary[int, _Call] = weakref.WeakValueDictionary()


def _local_call(key: int) -> _Call:
    return _local_calls[key]


class _FlatMapFn(StatelessFn):
    def __init__(self, function: Callable[[Any], Iterable[Any]]) -> None:
        self._function = function

    def process(self, element: Any) -> Iterable[Any]:
        return self._function(element)


class _CallFn(StatelessFn):
    def __init__(self, call: _Call, takes_element: bool) -> None:
        self._call = call
        self._takes_element = takes_element

    def _outputs(self, element: Any, side_inputs: dict[str, Any]) -> Iterator[Any]:
        function = self._call.function
        result = function(element, **side_inputs) if self._takes_element else function(**side_inputs)
        if inspect.isgenerator(result):
            yield from result
        else:
            yield result

    def process(self, element: Any, after: Any = None, **side_inputs: Any) -> Iterator[Any]:
        return self._call.watched(self._outputs(element, side_inputs))


class _CollectFn(StatelessFn):
    def __init__(self, call: _Call) -> None:
        self._call = call
        self._collector: Any = None

    def start_bundle(self) -> None:
        self._collector = None

    def _add(self, element: Any, side_inputs: dict[str, Any]) -> Iterator[Any]:
        if self._collector is None:
            self._collector = self._call.function(**side_inputs)
        yield from self._collector.add(element)

    def _flush(self) -> Iterator[Any]:
        if self._collector is not None:
            yield from map(GlobalWindows.windowed_value, self._collector.flush())

    def process(self, element: Any, **side_inputs: Any) -> Iterator[Any]:
        return self._call.watched(self._add(element, side_inputs))

    def finish_bundle(self) -> Iterator[Any]:
        return self._call.watched(self._flush())


class _Folder:
    """Merges the elements of a bundle as they come, so that they are never all in memory."""

    def __init__(self, merge: Callable[[Iterable[Any]], Any]) -> None:
        self._merge = merge
        self._merged = merge([])

    def add(self, element: Any) -> Iterable[Any]:
        self._merged = self._merge([self._merged, element])
        return []

    def flush(self) -> Iterable[Any]:
        return [self._merged]


def _label(function: Any) -> str:
    return function.__name__ if isinstance(function, type) else function.__name__.title().replace("_", "")


@dataclass(frozen=True)
class Wiring:
    """Makes steps whose progress and failures reach a build's launcher.

    A step's arguments go by keyword. A PCollection arrives as its one element, `every(pcollection)` as a
    list, and anything else as it is. A function returns one output, or yields any number.
    """

    monitor: Monitor
    is_local: bool
    on_failure: Callable[[Exception], None] | None = None
    check: WorkerCheck | None = None

    def _for_side_input(self, elements: beam.PCollection, function: Any, name: str) -> beam.PCollection:
        """Copies a PCollection, since DirectRunner can lose a side input that is also a step's main input.

        Our own local runner orders its stages so that it cannot, and is spared the extra steps.
        """
        return elements if self.is_local else elements | flat_map(f"{_label(function)}.{name}", lambda item: [item])

    def _bind(self, function: Callable[..., Any], arguments: dict[str, Any]) -> tuple[_Call, dict[str, Any]]:
        constants, side_inputs = {}, {}
        for name, value in arguments.items():
            if isinstance(value, beam.PCollection):
                side_inputs[name] = AsSingleton(self._for_side_input(value, function, name))
            elif isinstance(value, AsList):
                side_inputs[name] = AsList(self._for_side_input(value.pvalue, function, name))
            else:
                constants[name] = value
        return _Call(functools.partial(function, **constants), self), side_inputs

    def each(self, function: Callable[..., Any], *, after: Any = None, **arguments: Any) -> beam.PTransform:
        """Calls `function(element, **arguments)` on each element, once the PCollection `after` has its one element."""
        call, side_inputs = self._bind(function, arguments)
        if after is not None:
            side_inputs["after"] = AsSingleton(self._for_side_input(after, function, "after"))
        return _label(function) >> beam.ParDo(_CallFn(call, takes_element=True), **side_inputs)

    def once(self, function: Callable[..., Any], **arguments: Any) -> beam.PTransform:
        """Calls `function(**arguments)`. Apply it to any PCollection of one element."""
        call, side_inputs = self._bind(function, arguments)
        return _label(function) >> beam.ParDo(_CallFn(call, takes_element=False), **side_inputs)

    def collect(self, collector: type, **arguments: Any) -> beam.PTransform:
        """Gives each bundle a `collector(**arguments)`, and yields what its `add(element)` and `flush()` do."""
        call, side_inputs = self._bind(collector, arguments)
        return _label(collector).lstrip("_") >> beam.ParDo(_CollectFn(call), **side_inputs)

    def fold(self, elements: beam.PCollection, merge: Callable[[Iterable[Any]], Any]) -> beam.PCollection:
        """Reduces elements to a few, which their consumer then passes to `merge` once more."""
        folded = elements | self.collect(_Folder, merge=merge)
        return folded if self.is_local else folded | "Combine" >> beam.CombineGlobally(merge)


class _Stage(UntypedTransform):
    def __init__(self, label: str, expand: Callable[[Any], Any]) -> None:
        super().__init__(label)
        self._expand = expand

    def expand(self, elements: Any) -> Any:
        return self._expand(elements)


def stage(function: Callable[Concatenate[Any, Arguments], Any]) -> Callable[Arguments, beam.PTransform]:
    """Makes a composite transform of a function. Unlike `beam.ptransform_fn`, it takes PCollections as arguments."""
    return lambda *given, **named: _Stage(_label(function), lambda elements: function(elements, *given, **named))


def every(elements: beam.PCollection | None) -> Any:
    """Marks a PCollection of small things as an argument that arrives as a list."""
    return [] if elements is None else AsList(elements)


def flat_map(label: str, function: Callable[[Any], Iterable[Any]]) -> beam.PTransform:
    return label >> beam.ParDo(_FlatMapFn(function))


def pick(
    label: str, kind: type | UnionType, convert: Callable[[Any], Any] = lambda element: element
) -> beam.PTransform:
    """Keeps the elements of one type, converted."""
    return flat_map(label, lambda element: [convert(element)] if isinstance(element, kind) else [])


def spread(elements: beam.PCollection, name: str, kind: type, key: Callable[[Any], Any]) -> beam.PCollection:
    """Deals the elements of one type out to the workers. `key` tells them apart.

    Unlike Reshuffle, it works on Dask, and on the local runner it keeps their order.
    """
    keyed = elements | pick(f"Number{name}", kind, lambda element: (key(element), element))
    return keyed | f"Spread{name}" >> beam.GroupByKey() | flat_map(name, lambda group: group[1])
