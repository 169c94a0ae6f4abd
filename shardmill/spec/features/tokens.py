"""Text that is stored as a tokenizer's ids."""

from __future__ import annotations

from typing import Annotated, Any, Literal, Self

import pydantic

from shardmill.spec.base import ANY_CASE, Name, Names
from shardmill.spec.features.base import Shape, ValueFeature
from shardmill.spec.features.fitted import Checksum
from shardmill.spec.features.numbers import Int64
from shardmill.spec.features.strings import Objects, String
from shardmill.spec.templates import split_template

HUB = "hf:"
"""Starts the name of a tokenizer on the Hugging Face hub."""

_REFUSED = {
    "shape": "tokens are always one list of any length",
    "separator": "the tokenizer splits the text",
    "value": "tokens come from a column, or from `sql`",
    "store": "tokens are always stored. For text that only an expression needs, use a `string`",
    "past": "tokens come from one row",
    "future": "tokens come from one row",
    "size": "the build reads it from the tokenizer",
    "checksum": "the build works it out from the tokenizer",
    "template_checksum": "the build works it out from the template",
}

_SWITCHES = ("true", "false", "yes", "no", "on", "off")
"""Most vocabularies have these words, so as `eos` one would be put after each text."""


def _check_prompt(prompt: str) -> str:
    try:
        split_template(prompt)
    except ValueError as error:
        raise ValueError(f"{error}. Write a brace that is meant as text twice, as {{{{ or }}}}.") from None
    return prompt


def loss_mask_name(name: str) -> str:
    return f"{name}_loss_mask"


class Tokens(ValueFeature):
    """It is read, compared and seen by expressions as text. A build fills in `size` and `checksum`."""

    stored_as = "int64"
    harmless_options = ("default", "max_length", "too_long")
    type: Literal["tokens"]
    shape: Shape = (None,)
    tokenizer: Name | None = pydantic.Field(default=None, exclude=True)
    prompt: Annotated[Name, pydantic.AfterValidator(_check_prompt)] | None = None
    chat: Names = pydantic.Field(default=(), exclude=True)
    tools: Name | None = pydantic.Field(default=None, exclude=True)
    template: Name | None = pydantic.Field(default=None, exclude=True)
    train_on: Annotated[Literal["assistant", "last", "all"], ANY_CASE] = "assistant"
    special_tokens: bool = True
    special_in_text: Annotated[Literal["text", "tokens"], ANY_CASE] | None = None
    """What a special token's spelling in a column's value is. With None it is text, unless most rows have one."""
    eos: Name | None = None
    max_length: Annotated[int, pydantic.Field(ge=1, lt=2**31)] | None = None
    too_long: Annotated[Literal["reject", "truncate", "drop"], ANY_CASE] = "reject"
    size: pydantic.PositiveInt | None = None
    """The tokenizer's largest id, plus one."""
    checksum: Checksum | None = None
    """The XXH3-128 of the tokenizer's file."""
    template_checksum: Checksum | None = None
    """That of the file in which the version keeps its chat template."""

    _generates: bool = pydantic.PrivateAttr(default=False)
    _takes_text: bool = pydantic.PrivateAttr(default=False)

    @property
    def generates(self) -> bool:
        """Whether it gives the ids to generate from, which end where the answer would start."""
        return self._generates

    def for_generation(self) -> Self:
        """Makes a feature that needs no answer. It must have a `chat` or a `prompt`."""
        own = {"chat": self.chat[:-1] or self.chat} if self.chat else {"default": "-"}
        clone = self.model_copy(update=own | {"sql": None, "optional": False, "too_long": "reject", "eos": None})
        clone._generates = True
        clone._takes_text = self.takes_text
        return clone

    @property
    def takes_text(self) -> bool:
        """Whether a column of its chat may be plain text: the user's turn, and then the assistant's."""
        return self._takes_text or len(self.chat) == 2

    @property
    def checksums(self) -> list[str]:
        """Those of the files that a version keeps for it."""
        return list(filter(None, [self.checksum, self.template_checksum]))

    @property
    def prompt_fields(self) -> list[str]:
        """The columns that its prompt names, each once."""
        return list(dict.fromkeys(split_template(self.prompt or "")[0]))

    @property
    def text(self) -> String:
        """The feature as it is before it is tokenized, without its prompt."""
        options: dict[str, Any] = {"optional": self.optional, "default": self.default, "missing": self.missing}
        text = String(type="string", **options)
        return text.as_legacy() if self.is_legacy else text

    def as_read(self, name: str) -> String | None:
        """Its columns are those of the prompt, and then the text's, unless `sql` gives that."""
        if self.chat:
            nested = (*self.chat, *filter(None, [self.tools]))
            return Objects(type="string", column=nested, shape=(len(nested),), optional=self.optional)
        columns = (*self.prompt_fields, *([] if self.sql else [self.column or name]))
        shape = (len(columns),) if len(columns) > 1 else ()
        return self.text.model_copy(update={"column": columns, "shape": shape}) if columns else None

    @property
    def loss_mask(self) -> Int64 | None:
        """The feature that is stored beside it, if it has a prompt or is a chat."""
        has_one = self.prompt or self.chat or self.template_checksum
        return Int64(type="int64", shape=(None,), min=0, max=1, optional=self.optional) if has_one else None

    @property
    def stored_range(self) -> tuple[int | None, int | None]:
        return (0, self.size - 1) if self.size else (None, None)

    @property
    def stores_ids(self) -> bool:
        return True

    @property
    def sql_type(self) -> str:
        return "VARCHAR"

    @property
    def type_text(self) -> str:
        return self.type

    @pydantic.model_validator(mode="before")
    @classmethod
    def _check_written(cls, data: Any, info: pydantic.ValidationInfo) -> Any:
        """Checks what only a config must keep to. A manifest has other keys."""
        if info.context is None or not isinstance(data, dict):
            return data
        for key, reason in _REFUSED.items():
            if data.get(key) is not None:
                raise ValueError(f"remove `{key}`, since {reason}.")
        if not data.get("tokenizer"):
            raise ValueError(
                f"it needs a `tokenizer`: the path of a tokenizer.json, or a name such as {HUB}openai-community/gpt2. "
                "For ids that are already in the data, use {type: int64, shape: [null]}."
            )
        of_text, of_chats = (
            ("column", "sql", "prompt", "default", "missing", "special_tokens"),
            ("tools", "template", "train_on"),
        )
        if given := [key for key in (of_text if data.get("chat") else of_chats) if data.get(key) is not None]:
            reason = (
                "`chat` and its template make the whole text" if data.get("chat") else "it is an option of a `chat`"
            )
            raise ValueError(f"remove `{given[0]}`, since {reason}.")
        eos = str(data.get("eos", ""))
        if eos.isdecimal() or eos.lower() in _SWITCHES:
            raise ValueError(f'`eos` is the spelling of a token, such as "<|endoftext|>", and not {eos}.')
        return data

    @pydantic.model_validator(mode="after")
    def _check_options(self) -> Self:
        if isinstance(self.column, tuple):
            raise ValueError("`column` names one column of text. Join several with `sql`, or put some in `prompt`.")
        if isinstance(self.default, list):
            raise ValueError("`default` is a text, which is then tokenized.")
        if self.too_long != "reject" and self.max_length is None:
            raise ValueError("`too_long` says what to do past `max_length`. Set that too.")
        return self
