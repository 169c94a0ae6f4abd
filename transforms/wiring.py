"""The few shapes that every step of the graph is made of.

The graph has one leaf and no tagged outputs, since Beam's Dask runner mishandles both. So a step
may yield several types of element, and each consumer picks its own.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton
from apache_beam.transforms.window import GlobalWindows

from shardmill.steps.job import Reading


@contextlib.contextmanager
def _running(job: Reading) -> Iterator[None]:
    try:
        with job.monitor.step():
            yield
    except Exception as error:
        job.note_failure(error)
        raise


class _StatelessFn(beam.DoFn):
    def __dir__(self) -> list[str]:
        """Beam looks for state in the signature of every method, many times over. That was 40% of a small build."""
        return ["process"]


class _FlatMapFn(_StatelessFn):
    def __init__(self, function: Callable[[Any], Iterable[Any]]) -> None:
        self._function = function

    def process(self, element: Any) -> Iterable[Any]:
        return self._function(element)


class _CallFn(_StatelessFn):
    def __init__(self, function: Callable[..., Any], job: Reading, gathers: bool) -> None:
        self._function = function
        self._job = job
        self._gathers = gathers

    def process(self, element: Any, *side_inputs: Any, after: Any = None) -> Iterator[Any]:
        arguments = side_inputs if self._gathers else (element, *side_inputs)
        with _running(self._job):
            result = self._function(*arguments, self._job)
            yield from result if inspect.isgenerator(result) else [result]


class _CollectFn(_StatelessFn):
    def __init__(self, collector: type, job: Reading) -> None:
        self._make, self._job = collector, job
        self._collector: Any = None

    def start_bundle(self) -> None:
        self._collector = None

    def process(self, element: Any, *side_inputs: Any) -> Iterator[Any]:
        with _running(self._job):
            self._collector = self._collector or self._make(*side_inputs, self._job)
            yield from self._collector.add(element)

    def finish_bundle(self) -> Iterator[Any]:
        with _running(self._job):
            yield from map(GlobalWindows.windowed_value, self._collector.flush() if self._collector else ())


def _label(step: Any) -> str:
    return step.__name__ if isinstance(step, type) else step.__name__.title().replace("_", "")


def _views(inputs: tuple[Any, ...]) -> list[Any]:
    """A PCollection gives its one element. Anything else, such as `every(...)` or None, is passed as it is."""
    return [AsSingleton(item) if isinstance(item, beam.PCollection) else item for item in inputs]


def every(elements: Any) -> Any:
    """A PCollection of small things, as an argument that arrives as a list."""
    return [] if elements is None else AsList(elements)


def apply(function: Callable[..., Any], job: Reading, *inputs: Any, after: Any = None) -> beam.PTransform:
    """Calls `function(element, *inputs, job)`, which returns one output or yields any number.

    It starts once the PCollection `after` has its one element.
    """
    barrier = {} if after is None else {"after": AsSingleton(after)}
    return _label(function) >> beam.ParDo(_CallFn(function, job, gathers=False), *_views(inputs), **barrier)


def gather(function: Callable[..., Any], job: Reading, *inputs: Any) -> beam.PTransform:
    """Applied to a PCollection of one element, calls `function(*inputs, job)` once."""
    return _label(function) >> beam.ParDo(_CallFn(function, job, gathers=True), *_views(inputs))


def collect(collector: type, job: Reading, *inputs: Any, label: str | None = None) -> beam.PTransform:
    """Gives each bundle a `collector(*inputs, job)`, and yields what its `add(element)` and `flush()` do."""
    return (label or _label(collector)) >> beam.ParDo(_CollectFn(collector, job), *_views(inputs))


def flat_map(label: str, function: Callable[[Any], Iterable[Any]]) -> beam.PTransform:
    return label >> beam.ParDo(_FlatMapFn(function))


def pick(label: str, kind: type, convert: Callable[[Any], Any] = lambda element: element) -> beam.PTransform:
    """Keeps the elements of one type, converted."""
    return flat_map(label, lambda element: [convert(element)] if isinstance(element, kind) else [])


def folded(elements: Any, function: Callable[..., Any], job: Reading) -> Any:
    """As `every`, for a consumer that merges the list with `function`. A cluster's workers do most of that first."""
    return every(elements if job.is_local else elements | _label(function) >> beam.CombineGlobally(function))


def spread(elements: Any, name: str, kind: type, key: Callable[[Any], Any]) -> Any:
    """Deals the elements of one type out to the workers. `key` tells them apart.

    Unlike Reshuffle, it works on Dask, and on the local runner it keeps their order.
    """
    keyed = elements | pick(f"Number{name}", kind, lambda element: (key(element), element))
    return keyed | f"Spread{name}" >> beam.GroupByKey() | flat_map(name, lambda group: group[1])
