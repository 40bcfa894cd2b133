"""Options of `calibrate`, which fits a model's confidence scores to validation data."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from anytell.training.options import OptionalString, Options, StringList


class CalibrationOptions(Options):
    """Calibrate confidence to the probability that an output is acceptable, on held-out validation data."""

    task = "calibration.task:run_calibration"
    layout: StringList = ("multi30k/val.tsv*", "tests/*-val.*", "parallel/wmtchat24.*", "parallel/xdailydialog.*")
    picture_layout: StringList = ("flickr8k/val.tsv*", "coco/val.tsv*")
    """With part=captioner, the file patterns to read from a directory in `data`."""
    model: Annotated[StringList, Field(min_length=1)]
    """The model to calibrate, followed by any models that provide its missing components."""
    part: Literal["translator", "captioner"] = "translator"
    """The component to calibrate: translator (on sentence pairs) or captioner (on captioned images)."""
    source: StringList = ()
    """Source languages of the sentence pairs. Default: every language in the data."""
    lang: OptionalString = None
    """Language of caption files that do not specify one."""
    sentences: PositiveInt = 500
    """Maximum number of sentences to translate per file and target language."""


RECIPES: dict[str, type[Options]] = {"calibrate": CalibrationOptions}
