"""The Dataset class. Each method checks its arguments and adds a node; the work is in `ops`."""

from __future__ import annotations

import builtins
import functools
import importlib.util
import json
import math
import operator
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec

import numpy as np
import xxhash

from shardmill.errors import ConfigError
from shardmill.reader.arguments import Paths, match_files, prefetch_depth, thread_count, whole_number
from shardmill.reader.context import Randomness
from shardmill.reader.cursors import call_user
from shardmill.reader.devices import find_device
from shardmill.reader.display import as_html
from shardmill.reader.elements import structure
from shardmill.reader.elements.crops import Cropping, SoundCropping
from shardmill.reader.elements.padding import Padding
from shardmill.reader.iterator import DatasetIterator, next_epoch
from shardmill.reader.locating import locate
from shardmill.reader.lookahead import Lookahead
from shardmill.reader.nodes import IndexedNode, Node, StreamNode, all_indexed, require_indexed
from shardmill.reader.ops.batch import Batch, Share, StreamBatch, Unbatch
from shardmill.reader.ops.buckets import Buckets
from shardmill.reader.ops.cache import Cache, StreamCache
from shardmill.reader.ops.combine import Concatenate, StreamConcatenate, StreamZip, Zip
from shardmill.reader.ops.crop import Crop
from shardmill.reader.ops.interleave import FlatMap, Interleave
from shardmill.reader.ops.lanes.shuffle import Lanes
from shardmill.reader.ops.mapping import Filter, Map, StreamMap
from shardmill.reader.ops.mixture import Mixture, StreamMixture
from shardmill.reader.ops.pack.indexed import CutPack, WholePack
from shardmill.reader.ops.pack.packing import Packing
from shardmill.reader.ops.pack.stream import StreamPack
from shardmill.reader.ops.prefetch import Prefetch, StreamPrefetch
from shardmill.reader.ops.repeat import Repeat, StreamRepeat
from shardmill.reader.ops.shuffle import Shuffle, StreamShuffle
from shardmill.reader.ops.slicing import (
    Shard,
    Skip,
    Slice,
    StreamShard,
    StreamSkip,
    StreamTake,
    Take,
    require_fixed_order,
    require_seeds,
    select,
)
from shardmill.reader.ops.views.balance import balance
from shardmill.reader.ops.views.by_length import BatchByLength
from shardmill.reader.ops.views.fold import fold
from shardmill.reader.sources.files import Files, ListedFiles, TFRecords
from shardmill.reader.sources.memory import Generated, Range, TensorSlices
from shardmill.reader.sources.version import Load, fixed_features
from shardmill.reader.threads import AUTOTUNE
from shardmill.versions.locate import Version
from shardmill.versions.vocabularies import vocabulary_of

if TYPE_CHECKING:
    import pandas
    import pyarrow

_Arguments = ParamSpec("_Arguments")


def node_of(dataset: Any) -> Node:
    if not isinstance(dataset, Dataset):
        raise ConfigError(
            f"Expected a Dataset, not {type(dataset).__name__}. Make one with Dataset.from_tensor_slices."
        )
    return dataset._node


def _expand(function: Callable[..., Dataset], element: Any) -> Node:
    return node_of(call_user(function, element))


class Dataset:
    """An input pipeline: a sequence of elements, which are NumPy arrays, alone or in dicts and tuples.

    Names and meanings follow `tf.data.Dataset`. Start from `shardmill.load`, `TFRecordDataset` or one of the static
    methods. Each step returns a new Dataset, and does no work until it is iterated, unless it says so.

    A Dataset is *indexed* if any element can be computed from its position. It then has `len(data)`, `data[i]` and
    slices, shuffles fully, and resumes at once. Otherwise it is a *stream*, which can only be read in order.
    [The guide](reader.md#indexed-datasets-and-streams) says which steps give which.

    Examples:
        >>> [batch.tolist() for batch in Dataset.range(5).map(lambda x: x * 2).batch(3)]
        [[0, 2, 4], [6, 8]]
    """

    def __init__(self, node: Node) -> None:
        self._node, self._lookahead = node, Lookahead()

    def _then(
        self,
        indexed: Callable[typing.Concatenate[IndexedNode, _Arguments], IndexedNode],
        stream: Callable[typing.Concatenate[Node, _Arguments], StreamNode],
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> Dataset:
        """Adds a step that has a node of each type. The pipeline stays indexed if it is so far."""
        if isinstance(self._node, IndexedNode):
            return Dataset(indexed(self._node, *args, **kwargs))
        return Dataset(stream(self._node, *args, **kwargs))

    # Sources

    @staticmethod
    def range(*bounds: int) -> Dataset:
        """Gives the numbers of Python's `range(*bounds)`, as int64."""
        return Dataset(Range(builtins.range(*bounds)))

    @staticmethod
    def from_tensor_slices(tensors: Any) -> Dataset:
        """Gives the rows of an array, or of a dict or tuple of arrays whose first dimensions are equal.

        Examples:
            >>> Dataset.from_tensor_slices({"x": [[1, 2], [3, 4]], "y": [0, 1]})[1]["x"].tolist()
            [3, 4]
        """
        return Dataset(TensorSlices(tensors))

    @staticmethod
    def from_generator(generator: Callable[..., Iterable[Any]], *, args: Sequence[Any] = ()) -> Dataset:
        """Streams copies of what `generator(*args)` yields. It is called again for each epoch."""
        return Dataset(Generated(generator, tuple(args)))

    @staticmethod
    def list_files(file_pattern: Paths, shuffle: bool = True, seed: int | None = None) -> Dataset:
        """Gives the paths that match some globs, sorted if `shuffle` is false. A glob with no match is an error."""
        paths = Dataset(ListedFiles(sorted(set(match_files(file_pattern)))))
        return paths.shuffle(seed=seed) if shuffle else paths

    # Order

    def shuffle(
        self,
        buffer_size: int | None = None,
        seed: int | None = None,
        reshuffle_each_iteration: bool = True,
        *,
        run_length: int | None = None,
        lanes: int | None = None,
    ) -> Dataset:
        """Shuffles the elements anew for each epoch: each new iterator, and each round of a later `repeat`.

        Call it once, outside the loop over epochs. See [Shuffling](reader.md#shuffling).

        Args:
            buffer_size: How far apart elements may be and still mix. A stream needs one. With none, the shuffle is a
                full permutation, which takes no memory.
            seed: Fixes the order of every epoch. Without one it differs from run to run.
            reshuffle_each_iteration: False gives every epoch the same order.
            run_length: First reorders stretches of this many elements, and reads each in one piece.
            lanes: Deals runs of a few megabytes out to so many lanes, and shuffles within each. Every batch takes
                evenly from all lanes, and `distribute` gives a rank its own, so ranks download a split once between
                them. Use it for data that is in a bucket, compressed, or far larger than memory.

        Examples:
            >>> shuffled = Dataset.range(5).shuffle(seed=0)
            >>> [[int(x) for x in shuffled] for epoch in range(2)]
            [[4, 0, 2, 1, 3], [0, 3, 4, 2, 1]]
        """
        window = None if buffer_size is None else whole_number("buffer_size", buffer_size, 1)
        stretch = None if run_length is None else whole_number("run_length", run_length, 1)
        randomness = Randomness(seed, reshuffle_each_iteration, is_shuffle=True)
        if lanes is not None:
            node = require_indexed(self._node, "shuffle with lanes works on positions")
            return Dataset(Lanes(node, whole_number("lanes", lanes, 1), window, stretch, randomness))
        return self._then(Shuffle, StreamShuffle, window, stretch, randomness)

    def repeat(self, count: int | None = None) -> Dataset:
        """Reads the elements `count` times, or for ever. Each round is a new epoch to the steps before it."""
        rounds = math.inf if count in (None, -1) else whole_number("count", count, 0)
        return self._then(Repeat, StreamRepeat, rounds)

    def take(self, count: int) -> Dataset:
        """Keeps the first `count` elements, or all of them for -1."""
        if count == -1:
            return self
        return self._then(Take, StreamTake, whole_number("count", count, 0))

    def skip(self, count: int) -> Dataset:
        """Leaves out the first `count` elements, or all of them for -1."""
        if count == -1:
            return self.take(0)
        if count:
            require_fixed_order(self._node, "skip")
        return self._then(Skip, StreamSkip, whole_number("count", count, 0))

    def shard(self, num_shards: int, index: int) -> Dataset:
        """Keeps one element in every `num_shards`, starting at `index`. To train on several ranks, use `distribute`."""
        if whole_number("index", index, 0) >= whole_number("num_shards", num_shards, 1):
            raise ConfigError(f"index must be below num_shards ({num_shards}), not {index}.")
        if num_shards > 1:
            require_seeds(self._node, of_order_alone=True)
        return self._then(Shard, StreamShard, int(num_shards), int(index))

    # Views

    def select(self, positions: Any) -> Dataset:
        """Keeps the elements at some positions, in that order, or those whose flag in a boolean array is true.

        Examples:
            >>> [int(x) for x in Dataset.range(10, 20).select([3, 0, -1])]
            [13, 10, 19]
        """
        return Dataset(select(require_indexed(self._node, "select works on positions"), positions))

    def where(self, condition: str) -> Dataset:
        """Keeps the records of a `load` for which a SQL condition is true. See [Views](reader.md#views).

        The features that it names are read now, once, even if `load` left them out. Unlike `filter`, the result
        has a length, shuffles fully and resumes at once.

        Examples:
            ```python
            adults = shardmill.load("out/clicks").where("age >= 18 and clicked = 'yes'")
            ```
        """
        from shardmill.reader.ops.views.where import where

        return Dataset(where(self._node, condition))

    def balance(self, feature: str, weights: Mapping[Any, float] | None = None, *, seed: int | None = None) -> Dataset:
        """Resamples the records of a `load`, so that each class of `feature` has an equal share of every epoch.

        An epoch has `len(self)` records, in a random order. A class is used up before any of its records repeats.
        `weights` gives other shares, by the classes' names. See [Views](reader.md#views).

        Examples:
            ```python
            mostly_no = shardmill.load("out/clicks").balance("clicked", {"no": 4, "yes": 1}, seed=0)
            ```
        """
        return Dataset(balance(self._node, feature, weights, seed))

    def fold(self, index: int, of: int, *, by: str | Sequence[str] | None = None) -> tuple[Dataset, Dataset]:
        """Divides the records of a `load` for cross-validation. Returns those outside fold `index`, and those in it.

        There are `of` folds, counted from 0. A record's fold is a hash of the features `by`, or else of the dataset's
        `split_by` or `key`, so records that agree on them stay together. See [Views](reader.md#views).

        Examples:
            ```python
            train, held_out = shardmill.load("out/clicks").fold(0, of=5, by="user")
            ```
        """
        rest, held_out = fold(self._node, index, of, by)
        return Dataset(rest), Dataset(held_out)

    # Elements

    def map(
        self, map_func: Callable[..., Any], num_parallel_calls: int | None = None, *, seed: int | None = None
    ) -> Dataset:
        """Calls `map_func` on each element, on up to `num_parallel_calls` threads, and keeps the order.

        A tuple is passed as separate arguments. With a `seed`, the last argument is a `numpy.random.Generator`
        made from the seed, the epoch and the position, so random augmentation replays exactly.

        Examples:
            >>> pairs = Dataset.from_tensor_slices(([1, 2], [10, 20]))
            >>> [int(total) for total in pairs.map(lambda x, y: x + y)]
            [11, 22]
        """
        randomness = None if seed is None else Randomness(seed)
        return self._then(Map, StreamMap, map_func, thread_count(num_parallel_calls), randomness)

    def crop(
        self,
        feature: str,
        size: tuple[int, int] | int,
        *,
        random: bool = False,
        resize: int | None = None,
        scale: tuple[float, float] | None = None,
        ratio: tuple[float, float] | None = None,
        flip: bool = False,
        seed: int | None = None,
        masks: Sequence[str] | None = None,
        fast: bool = False,
    ) -> Dataset:
        """Crops each image or recording of a `load` to `size` while decoding it. Masks and boxes move with an image.

        Boxes are clipped. One with no area left is removed, with its entry in each list that is `same_length_as` the
        boxes. The window depends on the seed, the epoch and the position, so it replays exactly. Put this before
        `map`, `filter` and `batch`. See [Crops](images.md#crops).

        Args:
            feature: The name of the image or the recording.
            size: The (height, width) of the result, or its samples. A shorter recording is padded with silence.
            random: Whether the window is drawn as by torchvision's RandomResizedCrop. Otherwise it is the centre.
            resize: For the centre, what the shorter side is scaled to first. The default is the longer of `size`.
            scale: The least and most of the image's area that a random window has. The default is (0.08, 1).
            ratio: The least and most of a random window's width over its height. The default is (3/4, 4/3).
            flip: Whether half of the results, at random, are mirrored left to right.
            seed: Fixes the draws. Without one they differ from run to run.
            masks: The masks that belong to this image, in a dataset that has several images.
            fast: Whether a JPEG that is to shrink may be decoded more coarsely, as `image_size` does.
        """
        options: dict[str, Any] = {
            "resize": resize,
            "scale": scale,
            "ratio": ratio,
            "flip": flip,
            "fast": fast,
            "masks": masks,
        }
        if isinstance(size, int | np.integer):
            return Dataset(Crop(self._node, SoundCropping.of(feature, int(size), random, options), seed))
        cropping = Cropping.checked(feature, size, random=random, **options)
        return Dataset(Crop(self._node, cropping, seed))

    def filter(self, predicate: Callable[..., Any]) -> Dataset:
        """Keeps the elements for which `predicate` is true. The result is a stream, whereas `where` stays indexed.

        Examples:
            >>> [int(x) for x in Dataset.range(5).filter(lambda x: x % 2 == 0)]
            [0, 2, 4]
        """
        return Dataset(Filter(self._node, predicate))

    def flat_map(self, map_func: Callable[..., Dataset]) -> Dataset:
        """Expands each element to the Dataset that `map_func` returns, and streams those one after another."""
        return Dataset(FlatMap(self._node, functools.partial(_expand, map_func)))

    def interleave(
        self,
        map_func: Callable[..., Dataset],
        cycle_length: int | None = None,
        block_length: int = 1,
        num_parallel_calls: int | None = None,
    ) -> Dataset:
        """Takes `block_length` elements in turn from each of `cycle_length` Datasets that `map_func` returns.

        The default cycle is 4 on every machine, so that ranks agree. With `num_parallel_calls`, each
        open Dataset is read ahead by a thread, and the order stays the same.

        Examples:
            >>> [int(x) for x in Dataset.range(10, 30, 10).interleave(lambda x: Dataset.range(x, x + 2))]
            [10, 20, 11, 21]
        """
        cycle = 4 if cycle_length in (None, AUTOTUNE) else whole_number("cycle_length", cycle_length, 1)
        turn_length = whole_number("block_length", block_length, 1)
        threaded = thread_count(num_parallel_calls) > 1
        return Dataset(Interleave(self._node, functools.partial(_expand, map_func), cycle, turn_length, threaded))

    # Batches

    def _batch_size(self, batch_size: int) -> int:
        lanes = self._node.lanes if isinstance(self._node, IndexedNode) else 1
        if whole_number("batch_size", batch_size, 1) % lanes:
            raise ConfigError(
                f"A batch takes evenly from all {lanes} lanes, so batch_size must be a multiple of that, such as "
                f"{math.ceil(batch_size / lanes) * lanes}, and not {batch_size}. It is the size for all ranks together."
            )
        return int(batch_size)

    def batch(self, batch_size: int, drop_remainder: bool = False) -> Dataset:
        """Stacks each `batch_size` consecutive elements along a new first axis.

        A variable-length feature becomes a `Ragged`. The last batch may be short, unless `drop_remainder` drops it.

        Examples:
            >>> [batch.tolist() for batch in Dataset.range(5).batch(2)]
            [[0, 1], [2, 3], [4]]
        """
        return self._then(Batch, StreamBatch, self._batch_size(batch_size), drop_remainder, None)

    def padded_batch(
        self,
        batch_size: int,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: bool = False,
        *,
        side: str = "right",
        lengths: bool = False,
    ) -> Dataset:
        """Makes batches as `batch` does, but pads each to its longest element, with zeros or empty bytes.

        `padded_shapes` and `padding_values` give other sizes and values to pad with. They follow the elements'
        structure, and may leave features out. `side="left"` pads before the values. `lengths=True` adds `NAME_length`
        for each feature whose length varies, which tells padding from a real 0.

        Examples:
            >>> Dataset.range(1, 3).map(lambda n: [7] * n).padded_batch(2)[0].tolist()
            [[7, 0], [7, 7]]
        """
        if side not in ("left", "right"):
            raise ConfigError(f"side is 'left' or 'right', not {side!r}.")
        padding = Padding(
            padded_shapes, padding_values, side == "left", fixed_features(self._node) if lengths else None
        )
        return self._then(Batch, StreamBatch, self._batch_size(batch_size), drop_remainder, padding)

    def batch_by_length(
        self, feature: str, max_tokens: int, *, padding_values: Any = None, lengths: bool = False
    ) -> Dataset:
        """Makes padded batches of elements of similar lengths, each with at most `max_tokens` values of `feature`.

        Padding counts towards `max_tokens`, which is for all ranks together. A longer element is an error. Every
        element's length is looked up now, and the lengths alone decide how many batches there are. A shuffle before
        it changes their members and their order. `lengths` is as for `padded_batch`. See
        [Views](reader.md#views).

        Examples:
            >>> texts = Dataset.range(1, 6).map(lambda n: {"ids": [n] * n})
            >>> [batch["ids"].tolist() for batch in texts.batch_by_length("ids", max_tokens=6)]
            [[[1]], [[3, 3, 3], [2, 2, 0]], [[4, 4, 4, 4]], [[5, 5, 5, 5, 5]]]
        """
        node = require_indexed(self._node, "batch_by_length works on positions, unlike bucket_by_sequence_length")
        most = whole_number("max_tokens", max_tokens, 1)
        return Dataset(
            BatchByLength(
                node,
                feature,
                most,
                Padding(values=padding_values, unmeasured=fixed_features(node) if lengths else None),
            )
        )

    def bucket_by_sequence_length(
        self,
        element_length_func: Callable[..., Any],
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        padded_shapes: Any = None,
        padding_values: Any = None,
        pad_to_bucket_boundary: bool = False,
        no_padding: bool = False,
        drop_remainder: bool = False,
    ) -> Dataset:
        """Streams padded batches of elements of similar lengths. Unlike `batch_by_length`, it can follow a stream.

        Args:
            element_length_func: Gives an element's length.
            bucket_boundaries: Rising lengths. An element goes to the bucket of the first that is above its length.
            bucket_batch_sizes: Each bucket's batch size, and one more for the elements past the last boundary.
            padded_shapes: As for `padded_batch`.
            padding_values: As for `padded_batch`.
            pad_to_bucket_boundary: Pads to one less than the bucket's boundary, and not to the batch's longest.
            no_padding: Makes batches as `batch` does.
            drop_remainder: Drops each bucket's last batch if it is short.
        """
        padding = None if no_padding else Padding(padded_shapes, padding_values)
        sizes = (bucket_boundaries, bucket_batch_sizes)
        return Dataset(
            Buckets(self._node, element_length_func, *sizes, padding, pad_to_bucket_boundary, drop_remainder)
        )

    def pack(
        self,
        feature: str | Sequence[str],
        length: int,
        eos: int | None = None,
        *,
        cut: bool = True,
        segments: bool = False,
        labels: bool = False,
    ) -> Dataset:
        """Joins the records' tokens into windows of `{feature: [length]}`.

        Put it before `shuffle`: on indexed data it looks up every record's length now, and the windows can then be
        shuffled, distributed and resumed. The tokens' `_loss_mask` is packed too. Other features are left out, with
        a warning for those that are lists.

        Args:
            feature: The tokens' name, or several names of equally long lists, with the tokens first.
            length: The tokens in a window.
            eos: A token to put after each record. A list named `*_loss_mask` gets 1 there, and any other list 0.
            cut: Whether a record may go on in the next window. If so, the last tokens, too few for a window, are
                dropped. If not, each record is whole, and windows are filled best-fit and padded with 0.
            segments: Adds `segment_ids`, which number a window's records from 1, and `positions`, which number
                each one's tokens from 0. Both are 0 on padding.
            labels: Adds `labels`, as Transformers takes them: the tokens, with -100 where the loss mask is 0, on
                padding
                and where a record starts.

        Examples:
            >>> texts = Dataset.from_tensor_slices({"ids": [[1, 2], [3, 4], [5, 6]]})
            >>> [window["ids"].tolist() for window in texts.pack("ids", 4, eos=0)]
            [[1, 2, 0, 3], [4, 0, 5, 6]]
            >>> {name: row.tolist() for name, row in texts.pack("ids", 5, cut=False, segments=True)[0].items()}
            {'ids': [1, 2, 3, 4, 0], 'segment_ids': [1, 1, 2, 2, 0], 'positions': [0, 1, 0, 1, 0]}
        """
        packing = Packing.checked(feature, length, eos, cut, segments, labels)
        return self._then(CutPack if cut else WholePack, StreamPack, packing)

    def unbatch(self) -> Dataset:
        """Splits each batch into its elements. The result is a stream."""
        return Dataset(Unbatch(self._node))

    def distribute(self, rank: int, world_size: int, remainder: str = "keep") -> Dataset:
        """Keeps this rank's slice of every batch. Only that is parsed, and all ranks take the same number of steps.

        Put it after `batch`, whose size is then that of all ranks together. See [Ranks](training.md#ranks).

        Args:
            rank: This process's number, from 0.
            world_size: The number of processes.
            remainder: What to do with a short last batch. "keep" gives short or empty slices, and "drop" drops it.
                "pad" fills every slice to one size, and adds a boolean `batch_mask` that marks the real elements.

        Raises:
            ConfigError: If there are several ranks, and a random step has no seed.

        Examples:
            >>> [batch.tolist() for batch in Dataset.range(6).batch(4).distribute(rank=1, world_size=2)]
            [[2, 3], [5]]
        """
        if whole_number("rank", rank, 0) >= whole_number("world_size", world_size, 1):
            raise ConfigError(f"rank must be below world_size ({world_size}), not {rank}.")
        if remainder not in ("keep", "drop", "pad"):
            raise ConfigError(f"remainder is 'keep', 'drop' or 'pad', not {remainder!r}.")
        if world_size > 1:
            require_seeds(self._node)
        return Dataset(self._node.distributed(Share(int(rank), int(world_size), remainder)))

    # Several datasets

    def zip(*datasets: Any) -> Dataset:
        """Pairs elements until one dataset ends: `Dataset.zip(a, b)`, `a.zip(b)` or `Dataset.zip({"x": a})`."""
        nest = datasets[0] if len(datasets) == 1 else datasets
        nodes = [node_of(dataset) for _, dataset in structure.leaves(nest)]
        template = structure.template_of(nest)
        return Dataset(Zip(nodes, template) if all_indexed(nodes) else StreamZip(nodes, template))

    def concatenate(self, dataset: Dataset) -> Dataset:
        """Reads these elements, and then the other dataset's."""
        nodes = [self._node, node_of(dataset)]
        return Dataset(Concatenate(*nodes) if all_indexed(nodes) else StreamConcatenate(*nodes))

    @staticmethod
    def sample_from_datasets(
        datasets: Sequence[Dataset],
        weights: Sequence[float] | None = None,
        seed: int | None = None,
        stop_on_empty_dataset: bool = False,
    ) -> Dataset:
        """Mixes datasets at random, in the proportions of `weights`, or else equally. Each keeps its own order.

        It goes on until all have ended or, with `stop_on_empty_dataset`, until one has.
        """
        shares = [1.0] * len(datasets) if weights is None else [float(weight) for weight in weights]
        if len(shares) != len(datasets) or not any(shares) or not all(0 <= share < math.inf for share in shares):
            raise ConfigError(
                f"weights needs a number of 0 or more for each of the {len(datasets)} datasets, not all 0."
            )
        nodes = [node_of(dataset) for dataset, share in builtins.zip(datasets, shares, strict=True) if share]
        shares = [share for share in shares if share]
        mixture = Mixture if all_indexed(nodes) else StreamMixture
        return Dataset(mixture(nodes, shares, stop_on_empty_dataset, Randomness(seed)))

    # Speed

    def cache(self) -> Dataset:
        """Keeps the first epoch's elements in memory, so any shuffle or augmentation before it happens once."""
        return self._then(Cache, StreamCache)

    def prefetch(self, buffer_size: int = AUTOTUNE) -> Dataset:
        """Has a thread prepare up to `buffer_size` elements ahead. Put it last."""
        if buffer_size == 0:
            return self
        return self._then(Prefetch, StreamPrefetch, prefetch_depth(buffer_size))

    def prefetch_to_device(self, device: Any, buffer_size: int = 2) -> Dataset:
        """Has a thread prepare batches and copy them to a device ahead of the training step. Put it last.

        A name such as "cuda", or a `torch.device`, gives PyTorch tensors. A JAX device or sharding gives
        JAX arrays. Strings stay on the host. A device that is absent is an error.
        """
        return self._then(Prefetch, StreamPrefetch, prefetch_depth(buffer_size), find_device(device))

    # Reading

    def iterator(self, epoch: int | None = None) -> DatasetIterator:
        """Starts one pass over the data, in the order of the given epoch. With none, it is `iter(dataset)`."""
        return DatasetIterator(self._node, epoch)

    def __iter__(self) -> DatasetIterator:
        return self.iterator()

    as_numpy_iterator = make_one_shot_iterator = make_initializable_iterator = __iter__
    """TensorFlow's name for `iter(dataset)`."""

    def to_torch(self) -> Any:
        """Wraps this in a PyTorch `IterableDataset`. A `DataLoader`'s workers share each epoch between them.

        Batch in the Dataset, and give the loader `batch_size=None`. The result can be pickled, and has `set_epoch`,
        `state_dict` and `load_state_dict`, so torchdata's `StatefulDataLoader` resumes it exactly.
        See [PyTorch's loaders](training.md#pytorchs-loaders).
        """
        from shardmill.reader.frameworks.torch import TorchDataset

        return TorchDataset(self._node)

    def to_lightning(self, trainer: Any, **loader_options: Any) -> Any:
        """Makes the loader for Lightning's `train_dataloader`. A run resumes exactly from any of its checkpoints.

        The Dataset must be batched, be indexed and end. `loader_options`, such as `num_workers`, are those of PyTorch's
        `DataLoader`. See [Lightning](training.md#lightning).
        """
        from shardmill.reader.frameworks.lightning import LightningLoader

        return LightningLoader(self._node, trainer, loader_options)

    def to_tf_dataset(self, output_signature: Any = None) -> Any:
        """Wraps this in a `tf.data.Dataset`. By default, its signature is taken from the first element."""
        from shardmill.reader.frameworks.tensorflow import to_tf_dataset

        return to_tf_dataset(self._node, output_signature)

    def to_arrow(self, *, decode: bool = False) -> pyarrow.Table:
        """Reads one epoch of dicts into an Arrow table, with a row for each record, whether or not they are batched.

        The features of a `load` get their natural types: a string is text, a label is its class's name, a timestamp is
        a time, and an absent value is null. So there is no `NAME_present` or `NAME_shape`. With `decode`, a
        vocabulary's ids become its values, or null for an unknown one, and tokens become text.

        Examples:
            >>> Dataset.range(3).map(lambda n: {"n": n, "twice": [n, n]}).batch(2).to_arrow().to_pydict()
            {'n': [0, 1, 2], 'twice': [[0, 0], [1, 1], [2, 2]]}
        """
        from shardmill.reader.frameworks.arrow import to_arrow

        return to_arrow(self._node, decode)

    def to_pandas(self, *, decode: bool = False) -> pandas.DataFrame:
        """Reads one epoch into a pandas frame, as `to_arrow` does. A label is categorical, and a list is an array."""
        if importlib.util.find_spec("pandas") is None:
            raise ConfigError("to_pandas needs pandas. Install it with `pip install pandas`, or use to_arrow.")
        from shardmill.reader.frameworks.pandas import to_pandas

        return to_pandas(self._node, decode)

    def __len__(self) -> int:
        size = require_indexed(self._node, "This dataset has no length", TypeError).size
        if size == math.inf:
            raise TypeError("This dataset has no length, since it repeats for ever.")
        return int(size)

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, position: int | slice) -> Any:
        """Computes the element that the next iterator would give at that position, without using up an epoch.

        A slice gives a Dataset of those elements.
        """
        if isinstance(position, slice):
            return Dataset(Slice(require_indexed(self._node, "This dataset cannot be sliced", TypeError), position))
        index = operator.index(position)
        node = require_indexed(self._node, "This dataset cannot be indexed", TypeError)
        if index < 0:
            index += len(self)
        if not 0 <= index < node.limit:
            raise IndexError(f"There is no element {position} in a dataset of {node.size:,}.")
        return self._lookahead.element(node, next_epoch(node), index)

    def __repr__(self) -> str:
        """It is the same in every process, and differs with the data and its order, as Grain needs of a source."""
        steps = ".".join(node.name for node in self._node.walk())
        return f"<Dataset {steps} {xxhash.xxh32_hexdigest(self._node.describe().encode())}>"

    def _repr_html_(self) -> str:
        """Shows the features and the first elements in a notebook. It uses up no epoch."""
        return as_html(self._node)

    def _only_version(self) -> Version | None:
        versions = {
            node.reader.version.folder: node.reader.version for node in self._node.walk() if isinstance(node, Load)
        }
        return versions.popitem()[1] if len(versions) == 1 else None

    @property
    def manifest(self) -> dict[str, Any]:
        """The [manifest](contributing/format.md#manifest) of the loaded version: its features, splits and counts.

        It has each label's classes and each vocabulary's `size`. A Dataset that does not come from exactly one version
        raises AttributeError.

        Examples:
            ```python
            classes = shardmill.load("out/clicks").manifest["features"]["clicked"]["classes"]
            ```
        """
        version = self._only_version()
        if version is None:
            raise AttributeError("Only a dataset that comes from one `load` has a manifest.")
        return json.loads(version.manifest.to_json())

    @property
    def version(self) -> str:
        """The name of the version that was loaded. Keep it with a model, for `load` and `encoder` to open it again."""
        version = self._only_version()
        if version is None:
            raise AttributeError("Only a dataset that comes from one `load` has a version.")
        return version.name

    def vocabulary(self, feature: str) -> list[Any]:
        """Lists the values of a feature's vocabulary, or a label's classes, so that item `i` has the id `i`.

        An id with no value, such as a vocabulary's 0 for unknown values, has None.

        Examples:
            ```python
            no, yes = shardmill.load("out/clicks").vocabulary("clicked")
            ```
        """
        version = self._only_version()
        if version is None:
            raise ConfigError("Only a dataset that comes from one `load` has vocabularies.")
        return vocabulary_of(version, feature)

    def locate(self, position: Any) -> Any:
        """Finds the row that a record came from, as `{"source": PATH, "line": N}`.

        The dataset must have been built with `lineage: true`. `dataset.locate(i)` traces `dataset[i]`, after any
        shuffle or view. With `load(positions=True)`, an element or a batch can be passed itself, whatever steps it has
        been through. A batch, or several positions, gives a list. A row that is a whole file has the line None.
        See [Tracing a record](reader.md#tracing-a-record).
        """
        return locate(self._node, position)

    @property
    def skipped(self) -> int:
        """How many damaged records `skip_damaged=True` has passed over. The lost end of a file counts as one."""
        nodes = set(self._node.walk())
        formats = {id(node.format): node.format for node in nodes if isinstance(node, Files)}.values()
        in_files = sum(len(format.skipped) for format in formats if isinstance(format, TFRecords))
        return in_files + sum(len(node.damaged) for node in nodes if isinstance(node, Load))
