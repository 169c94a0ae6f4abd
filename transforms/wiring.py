"""The few shapes that every step of the graph is made of.

The graph has one leaf and no tagged outputs, since Beam's Dask runner mishandles both. So a step
may yield several types of element, and each consumer picks its own. Each ParDo adds about 15 ms
to every build, which is why totals are side inputs here, and not combiners of seven ParDos each.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton

from shardmill.steps.job import Job


class _StepFn(beam.DoFn):
    def __init__(self, function: Callable[..., Any], job: Job, gathers: bool) -> None:
        self._function = function
        self._job = job
        self._gathers = gathers

    def process(self, element: Any, *side_inputs: Any, after: Any = None) -> Iterator[Any]:
        arguments = side_inputs if self._gathers else (element, *side_inputs)
        with self._job.monitor.step():
            result = self._function(*arguments, self._job)
            yield from result if inspect.isgenerator(result) else [result]


class Apply(beam.PTransform):
    """Calls `function(element, *singletons, job)`, which returns one output or yields any number.

    It starts once the PCollection `after` has its one element.
    """

    def __init__(self, function: Callable[..., Any], job: Job, *singletons: Any, after: Any = None) -> None:
        super().__init__(label=function.__name__.title().replace("_", ""))
        self._function = function
        self._job = job
        self._singletons = [AsSingleton(item) for item in singletons]
        self._barrier = {} if after is None else {"after": AsSingleton(after)}

    def expand(self, elements: Any) -> Any:
        step = _StepFn(self._function, self._job, gathers=False)
        return elements | beam.ParDo(step, *self._singletons, **self._barrier)


class Gather(Apply):
    """Applied to a PCollection of one element, calls `function(every, *singletons, job)` once.

    `every` is a PCollection of small things, and arrives as a list.
    """

    def __init__(self, function: Callable[..., Any], job: Job, every: Any, *singletons: Any) -> None:
        super().__init__(function, job, *singletons)
        self._every = AsList(every)

    def expand(self, start: Any) -> Any:
        step = _StepFn(self._function, self._job, gathers=True)
        return start | beam.ParDo(step, self._every, *self._singletons)


def pick(kind: type, convert: Callable[[Any], Any] = lambda element: element) -> beam.PTransform:
    """Keeps the elements of one type, converted."""
    return beam.FlatMap(lambda element: [convert(element)] if isinstance(element, kind) else [])


class Spread(beam.PTransform):
    """Deals the elements of one type out to the workers. `key` tells them apart.

    Unlike Reshuffle, it works on Dask, and on the local runner it keeps their order.
    """

    def __init__(self, kind: type, key: Callable[[Any], Any]) -> None:
        super().__init__(label=f"Spread{kind.__name__}s")
        self._kind = kind
        self._key = key

    def expand(self, elements: Any) -> Any:
        key = self._key
        keyed = elements | "Key" >> pick(self._kind, lambda element: (key(element), element))
        return keyed | beam.GroupByKey() | "Values" >> beam.FlatMap(lambda group: group[1])
