# The public names. Type checkers read this file, and so does lazy_loader, which needs relative imports.
# ruff: noqa: TID252

from . import queues as queues
from .errors import CheckError as CheckError
from .errors import ConfigError as ConfigError
from .errors import DataError as DataError
from .errors import DataLossError as DataLossError
from .errors import OutOfRangeError as OutOfRangeError
from .errors import ShardmillError as ShardmillError
from .inference.notebook import init as init
from .inspection.notebook import diff as diff
from .inspection.notebook import report as report
from .inspection.pages.page import Page as Page
from .media.wav import decode_wav as decode_wav
from .pipelines.nightly import build as build
from .pipelines.write import write as write
from .reader.dataset import Dataset as Dataset
from .reader.decoding import decode_csv as decode_csv
from .reader.decoding import decode_image as decode_image
from .reader.decoding import decode_raw as decode_raw
from .reader.decoding import multi_hot as multi_hot
from .reader.decoding import one_hot as one_hot
from .reader.decoding import read_file as read_file
from .reader.decoding import resize_image as resize_image
from .reader.elements.ragged import Ragged as Ragged
from .reader.frameworks.tensorflow import tf_feature_spec as tf_feature_spec
from .reader.iterator import DatasetIterator as DatasetIterator
from .reader.iterator import FeedableIterator as FeedableIterator
from .reader.mixing import mix as mix
from .reader.opening import FixedLengthRecordDataset as FixedLengthRecordDataset
from .reader.opening import TextLineDataset as TextLineDataset
from .reader.opening import TFRecordDataset as TFRecordDataset
from .reader.opening import load as load
from .reader.parsing import FixedLenFeature as FixedLenFeature
from .reader.parsing import FixedLenSequenceFeature as FixedLenSequenceFeature
from .reader.parsing import VarLenFeature as VarLenFeature
from .reader.parsing import parse_example as parse_example
from .reader.parsing import parse_sequence_example as parse_sequence_example
from .reader.parsing import parse_single_example as parse_single_example
from .reader.parsing import parse_single_sequence_example as parse_single_sequence_example
from .reader.threads import AUTOTUNE as AUTOTUNE
from .serving.encoder import Encoder as Encoder
from .serving.encoder import encoder as encoder

__version__: str
