"""What an index records of each feature, so that no other extractor adds to its codes."""

import json
import secrets
from dataclasses import dataclass
from typing import Any, Self

from cbir.errors import UsageError
from cbir.features.base import Feature


def new_codes_id() -> str:
    """Name a feature's codes. Whatever was computed from codes with another name is stale."""
    return secrets.token_hex(8)


def _settings_of(feature: Feature) -> dict[str, Any]:
    """Return the settings as they will be read back, with lists for tuples."""
    try:
        return dict(json.loads(json.dumps(feature.settings())))
    except TypeError as error:
        raise UsageError(f"the settings of {feature.name!r} must be JSON values: {error}") from error


@dataclass
class FeatureState:
    """A feature in one index. Most fields repeat those of `Feature`."""

    extractor: str | None  # The name of its class; format 1 did not record that of a user's own.
    version: int
    settings: dict[str, Any]
    kind: str
    weight: float
    floor: float
    fits: bool
    codes_id: str
    model: str | None = None
    next_model: str | None = None  # Fitted, but not yet applied to every segment.
    fitted_on: int = 0  # How many images the model saw.
    frozen: bool = False  # Whether that was a full sample, so that mere growth calls for no other.
    fitted_below: int = 0  # Files with this id or a higher one came after the model.

    @classmethod
    def of(cls, feature: Feature) -> Self:
        """Describe a feature that has no codes yet."""
        return cls(
            extractor=type(feature).__name__,
            version=int(feature.version),
            settings=_settings_of(feature),
            kind=feature.kind,
            weight=float(feature.weight),
            floor=float(feature.floor),
            fits=bool(feature.fits),
            codes_id=new_codes_id(),
        )

    @property
    def keeps_raws(self) -> bool:
        """Whether new rows store raw arrays, for the first model."""
        return not self.can_encode

    @property
    def can_encode(self) -> bool:
        """Whether new rows get codes at once."""
        return not self.fits or self.model is not None

    def check(self, feature: Feature, *, with_settings: bool = True) -> None:
        """Refuse an extractor whose codes cannot be compared with the stored ones."""
        facts: list[tuple[str, object, object]] = [
            ("the class", self.extractor or type(feature).__name__, type(feature).__name__),
            ("version", self.version, feature.version),
            ("the kind", self.kind, feature.kind),
        ]
        if with_settings:
            facts.append(("the settings", self.settings, _settings_of(feature)))
        for what, recorded, given in facts:
            if recorded != given:
                raise UsageError(
                    f"the index has {feature.name} with {what} {recorded}, not {given}; "
                    "`cbir rebuild` can change that"
                )

    def adopt(self, feature: Feature) -> None:
        """Record what may change without changing the codes."""
        self.check(feature)
        self.extractor, self.fits = type(feature).__name__, bool(feature.fits)
        self.weight, self.floor = float(feature.weight), float(feature.floor)
