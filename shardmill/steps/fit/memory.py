"""The fitted values and the tokenizers that a build goes on from."""

from __future__ import annotations

from dataclasses import dataclass, field

import pyarrow as pa

from shardmill import messages
from shardmill.errors import DataLossError, SupersededError
from shardmill.spec.features import Features
from shardmill.validation.fitted.vocabulary import read_vocabulary
from shardmill.versions.output import Output

REFIT = "pass --refit (`refit=True`) to fit afresh. A model that was trained before must then be trained again."


@dataclass(frozen=True)
class Memory:
    features: Features
    """The config's features, with the fitted values that they keep, and the checksums of their tokenizers."""
    vocabulary_folders: dict[str, str] = field(default_factory=dict)
    """The version that holds each remembered vocabulary."""
    versions: frozenset[str] | None = None
    """The output folder's versions when it was recalled, if anything was to be recalled from them."""
    borrowed: str | None = None
    """A hash of all that `fit_from` gave."""
    tokenizer_paths: dict[str, str] = field(default_factory=dict)
    """Where the launcher found each tokenizer, by its checksum."""
    templates: dict[str, bytes] = field(default_factory=dict)
    """The file that the version will keep of each chat template, by its checksum."""

    def read_vocabulary(self, name: str) -> pa.Array:
        try:
            return read_vocabulary(self.vocabulary_folders[name], self.features[name])
        except DataLossError as error:
            raise DataLossError(
                f"The vocabulary of {name!r} in {messages.path(self.vocabulary_folders[name])} is missing or damaged.\n"
                f"Restore the file, or {REFIT}"
            ) from error

    def require_current(self, output: Output, own_version: str) -> None:
        """Refuses to publish if another version came meanwhile, even one that was rolled back. Its ids may differ."""
        if self.versions is not None and set(output.versions()) - self.versions - {own_version}:
            raise SupersededError("Another build has fitted features while this one ran. Build again.")
