"""The result types of captioning, translation and classification."""

from dataclasses import dataclass

LOW_CONFIDENCE_THRESHOLD = 0.5  # results with a lower confidence are flagged


@dataclass(frozen=True)
class Result:
    text: str
    lang: str
    confidence: float  # in [0, 1]
    alternatives: tuple[str, ...] = ()  # the next best hypotheses, if requested
    model: str = ""  # the model that generated the text, or "A + B" for a pivot; empty if none was needed


@dataclass(frozen=True)
class Label:
    label: str
    confidence: float  # in [0, 1]
