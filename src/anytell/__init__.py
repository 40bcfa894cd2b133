"""Offline image captioning, video captioning and text translation."""

import importlib
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from anytell.errors import AnytellError
    from anytell.loading import load
    from anytell.localization.workflow import localize
    from anytell.runtime.file_pipeline import caption_files
    from anytell.runtime.model import Model
    from anytell.runtime.results import Label, Result
    from anytell.training.run import train
    from anytell.zeronlg import ZeroNLG

# ONNX Runtime sends telemetry unless this variable is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__version__ = "0.5.1"
__all__ = ["AnytellError", "Label", "Model", "Result", "ZeroNLG", "caption_files", "load", "localize", "train"]

_EXPORT_MODULES = {
    "AnytellError": "errors",
    "Label": "runtime.results",
    "Model": "runtime.model",
    "Result": "runtime.results",
    "ZeroNLG": "zeronlg",
    "caption_files": "runtime.file_pipeline",
    "load": "loading",
    "localize": "localization.workflow",
    "train": "training.run",
}


def __getattr__(name: str) -> object:
    """Import a public name lazily, so that `anytell --help` does not import ONNX Runtime."""
    if name not in _EXPORT_MODULES:
        raise AttributeError(f"module 'anytell' has no attribute {name!r}")
    return getattr(importlib.import_module(f"anytell.{_EXPORT_MODULES[name]}"), name)
