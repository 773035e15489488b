"""What a model from --raw-input says about the preprocessing that its graph holds.

Such a model's own preprocessing record names only what is still left to the caller, so no reader applies a step twice.
"""

import json
from dataclasses import dataclass, replace
from typing import Self

from lrx.core.errors import LrxError
from lrx.core.features import features_named
from lrx.core.preprocessing import Preprocessing

METADATA_KEY = "lrx.raw_input"
_VERSION = 1


@dataclass(frozen=True)
class RawInput:
    preprocessing: Preprocessing  # of the model that it was made from
    size: tuple[int, int] | None = None  # (height, width) to which the graph crops images

    def remaining(self) -> Preprocessing:
        """The record of the model with raw input."""
        built_in = self.preprocessing
        record = Preprocessing(
            normalize="none",
            columns=built_in.columns and features_named(built_in.columns, built_in.categories).columns,
            categories=built_in.categories,
            target=built_in.target,
            classes=built_in.classes,
            first_label=built_in.first_label,
            box_scores=built_in.box_scores,
        )
        return record if built_in.target_std is None else replace(record, target_mean=0.0, target_std=1.0)

    def to_json(self) -> str:
        record = json.loads(self.preprocessing.to_json())
        return json.dumps({"version": _VERSION, "size": self.size, "preprocessing": record})

    @classmethod
    def from_json(cls, text: str) -> Self:
        try:
            fields = json.loads(text)
            if fields["version"] > _VERSION:
                raise LrxError(f"The model's {METADATA_KEY} entry has version {fields['version']}. Upgrade lrx.")
            size = fields["size"] and (int(fields["size"][0]), int(fields["size"][1]))
            return cls(Preprocessing.from_json(json.dumps(fields["preprocessing"])), size)
        except (ValueError, TypeError, LookupError) as error:
            raise LrxError(f"The model's {METADATA_KEY} entry is damaged ({error}). Write it again.") from error
