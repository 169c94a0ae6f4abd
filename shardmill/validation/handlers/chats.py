"""The handler of tokens that come from a chat.

A converted row is a list of three texts: what the user and the assistant say, the messages as JSON, and the tools as
JSON. So the template has no say in splits, keys or duplicates.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill import messages
from shardmill.codec import arrow
from shardmill.codec.data import Integers, offsets_of
from shardmill.codec.objects import as_cells
from shardmill.errors import ConfigError
from shardmill.reasons import NOT_UTF8, Reason
from shardmill.spec.features.tokens import loss_mask_name
from shardmill.validation import text
from shardmill.validation.chats.messages import BadChat, read_messages, read_tools
from shardmill.validation.chats.process import ask
from shardmill.validation.chats.template import Refusal, RenderJob
from shardmill.validation.chats.tokenizer import SEPARATOR, ChatTokenizer
from shardmill.validation.findings import Fault, Least, Notice
from shardmill.validation.handlers.base import Resources
from shardmill.validation.handlers.tokens import TokensHandler
from shardmill.validation.tokens.sequences import HAS_SPECIALS, leave_out_long, no_room
from shardmill.validation.tokens.tokenizer import NO_IDS
from shardmill.validation.validated import Validated

_SAID, _MESSAGES, _TOOLS = range(3)
_BYTES_AT_ONCE = 2 << 20
_NOTHING_TO_TRAIN = Reason(
    "has no turn of the assistant to train on", "Drop such rows with `where`, or set `train_on: all`."
)
_TEXT_IS_JSON = (
    "its plain text is messages as JSON in {count}. With two columns, a string is what is said.\n"
    "Save the data as JSON Lines or Parquet, with the messages as objects."
)


def _to_json(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


class ChatHandler(TokensHandler):
    def _row(self, cells: Sequence[bytes | None]) -> list[bytes] | None:
        feature = self.feature
        if not any(cells[: len(feature.chat)]) or not (
            chat := read_messages(cells[: len(feature.chat)], feature.takes_text)
        ):
            if feature.optional:
                return None
            raise BadChat("has no messages")
        if feature.generates and chat[-1]["role"] == "assistant":
            chat.pop()
        said = "\n".join(item["content"] for item in chat if item["role"] in ("user", "assistant") and item["content"])
        return [said.encode(), _to_json(chat), _to_json(read_tools(cells[-1]) if feature.tools else None)]

    def _reject(self, reasons: Mapping[Reason, list[int]], part: Validated) -> None:
        for reason, rows in reasons.items():
            part.findings.reject(self.name, Fault(np.bincount(rows, minlength=part.size) > 0, reason))

    def convert(self, columns: Sequence[pa.Array], part: Validated) -> pa.Array:
        cells = [text.from_any(as_cells(column)) for column in columns]
        rows, reasons = [], defaultdict[Reason, list[int]](list)
        for index, row in enumerate(zip(*(column.to_pylist() for column in cells), strict=True)):
            try:
                rows.append(self._row(row))
            except (BadChat, UnicodeError) as error:
                reasons[Reason(str(error)) if isinstance(error, BadChat) else NOT_UTF8].append(index)
                rows.append(None)
        self._reject(reasons, part)
        if self.feature.takes_text:
            is_json = text.matches(cells[0], r'\A\[?\s*\{\s*["\x27](role|from|content|value)["\x27]\s*:')
            part.findings.notice(Notice(self.name, _TEXT_IS_JSON, Least.MOST, stops_build=True), is_json)
        return pa.array(rows, pa.large_list(pa.large_binary()))

    def _job(self, rows: Integers, part: Validated, tokenizer: ChatTokenizer) -> RenderJob:
        feature, own = self.feature, part.converted[self.name].take(rows)
        chats, tools = (pc.list_element(own, place) for place in (_MESSAGES, _TOOLS))
        specials = [] if feature.special_in_text == "tokens" else tokenizer.specials
        pattern = "|".join(re.escape(_to_json(spelling)[1:-1].decode()) for spelling in specials)
        spelling = np.zeros(0, np.int64)
        if pattern:
            found = (arrow.flags(pc.match_substring_regex(text.as_string(item), pattern)) for item in (chats, tools))
            spelling = np.flatnonzero(np.logical_or(*found))
        if not feature.special_in_text:
            notice = Notice(self.name, HAS_SPECIALS, Least.MOST, stops_build=True)
            part.findings.notice(notice, np.bincount(rows[spelling], minlength=part.size) > 0)
        pairs = list(zip(chats.to_pylist(), tools.to_pylist(), strict=True))
        return RenderJob(pairs, set(spelling.tolist()), specials, SEPARATOR, feature.train_on, feature.generates)

    def _sequences(
        self, rows: Integers, part: Validated, resources: Resources
    ) -> Iterator[tuple[int, Integers, Integers]]:
        """Yields the ids and the mask of each row that can be rendered, and rejects the others."""
        tokenizer, rendered = resources.tokenizers.of_chat(self.name, self.feature), {}
        reasons = defaultdict[Reason, list[int]](list)
        try:
            results = ask(tokenizer.template, resources.date, "render", self._job(rows, part, tokenizer))
            for row, result in zip(rows.tolist(), results, strict=True):
                if isinstance(result, Refusal):
                    reasons[Reason(result.text, messages.printable(result.detail))].append(row)
                else:
                    rendered[row] = result
            ids = tokenizer.encode([item.text for item in rendered.values()]) if rendered else []
        except ValueError as error:
            raise ConfigError(f"Feature {self.name!r} is a chat, but {error}") from None
        self._reject(reasons, part)
        eos = [tokenizer.ids[self.feature.eos]] if self.feature.eos else []
        for row, own, mask in zip(rendered, ids, tokenizer.masks(list(rendered.values()), ids), strict=True):
            yield (row, np.append(own, eos), np.append(mask, mask[-1:])) if eos else (row, own, mask)

    def finish(self, part: Validated, resources: Resources) -> None:
        feature, converted = self.feature, part.converted[self.name]
        is_present = part.findings.accepted & arrow.flags(converted.is_valid())
        rows, most = np.flatnonzero(is_present), feature.max_length
        starts = arrow.offsets(converted.values)[arrow.offsets(converted)[rows]]
        ids, masks, lengths = [NO_IDS], [NO_IDS], np.zeros(part.size, np.int64)
        is_trained = np.ones(part.size, np.bool_)
        for some in np.split(rows, np.flatnonzero(np.diff(starts // _BYTES_AT_ONCE)) + 1) if len(rows) else ():
            for row, own, mask in self._sequences(some, part, resources):
                ids.append(own[:most])
                masks.append(mask[:most])
                lengths[row], is_trained[row] = len(own), (masks[-1] if feature.too_long == "truncate" else mask).any()
        part.findings.reject(self.name, Fault(~is_trained & (lengths <= (most or lengths)), _NOTHING_TO_TRAIN))
        if most and feature.too_long == "truncate":
            part.findings.reject(self.name, Fault(~is_trained, no_room(feature)))
            part.findings.truncated[self.name] = lengths > most
        elif most:
            leave_out_long(self.name, feature, lengths > most, part.findings, resources.may_drop)
        splits = offsets_of(np.minimum(lengths, most or lengths))
        part.extras[self.name] = {
            suffix: arrow.with_nulls(arrow.list_array(arrow.number_array(np.concatenate(pieces)), splits), ~is_present)
            for suffix, pieces in (("", ids), (loss_mask_name(""), masks))
        }

    def identity(self, part: Validated) -> pa.Array:
        return pc.list_element(part.converted[self.name], _MESSAGES)

    def for_sql(self, rows: pa.Array) -> pa.Array:
        return text.as_string(pc.list_element(rows, _SAID))
