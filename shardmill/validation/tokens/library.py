"""The only use of the `tokenizers` library, whose releases 0.23 and 1.x have different interfaces."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from shardmill.codec.data import Integers
from shardmill.errors import ConfigError

Definition = dict[str, Any]
"""The content of a tokenizer.json."""


def require_library() -> Any:
    try:
        import tokenizers
    except ImportError:
        raise ConfigError(
            "A `tokens` feature needs the tokenizers library, which is not installed.\n"
            "Install Shardmill's extra `text`: in its folder, run pip install '.[text]'."
        ) from None
    return tokenizers


class LibraryTokenizer:
    """Threads can share one. It raises ValueError for whatever the library refuses."""

    def __init__(self, definition: Definition, finds_specials: bool = False) -> None:
        """Unless it `finds_specials`, the spelling of a special token stays text."""
        library, self._finds_specials = require_library(), finds_specials
        self._is_compiled = hasattr(library.Tokenizer, "compile")
        try:
            loaded = library.Tokenizer.from_str(json.dumps(definition))
            self._loaded = loaded.compile() if self._is_compiled else loaded
        except Exception as error:  # 0.23 raises no narrower type.
            raise ValueError(str(error)) from None
        if not self._is_compiled:
            self._loaded.encode_special_tokens = not finds_specials

    def vocabulary(self) -> dict[str, int]:
        return self._loaded.get_vocab()

    def encode(self, texts: list[str], add_special_tokens: bool = False) -> list[Integers]:
        """Encodes on the library's threads, without the GIL."""
        try:
            if self._is_compiled:
                encodings = self._loaded.encode_batch(
                    texts, add_special_tokens=add_special_tokens, encode_special_tokens=not self._finds_specials
                )
                return cast(list[Integers], [np.from_dlpack(encoding.ids_dlpack) for encoding in encodings])
            encodings = self._loaded.encode_batch_fast(texts, add_special_tokens=add_special_tokens)
        except Exception as error:
            raise ValueError(str(error)) from None
        return [np.array(encoding.ids, np.int64) for encoding in encodings]

    def decode(self, ids: Sequence[int]) -> str:
        return self._loaded.decode(ids, skip_special_tokens=False)
