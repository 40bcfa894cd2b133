"""The engine class of each `model_type`.

To add a model type, subclass `Engine`, annotate its `config` with a subclass of `ComponentConfig`, list it here, and
write its name as "model_type" in the component's `config.json`.
"""

from anytell.errors import ModelError
from anytell.runtime.captioner import Captioner
from anytell.runtime.captioning.lexicon_captioner import LexiconCaptioner
from anytell.runtime.captioning.siglip import SiglipImageEncoder, SiglipTextEncoder
from anytell.runtime.classifier import Classifier
from anytell.runtime.execution.backend import Backend
from anytell.runtime.execution.engine import Engine
from anytell.runtime.image_encoder import ImageEncoder
from anytell.runtime.language_model import LanguageModelScorer
from anytell.runtime.model_directory.components import ModelComponent
from anytell.runtime.text_encoder import TextEncoder
from anytell.runtime.translation.registry import RegistryEngine
from anytell.runtime.translation.translator import Translator
from anytell.runtime.vision_language.generator import VisionLanguageGenerator

ENGINE_CLASSES: dict[str, type[Engine]] = {
    "image_encoder": ImageEncoder,
    "language_model": LanguageModelScorer,
    "registry": RegistryEngine,
    "lexicon_captioner": LexiconCaptioner,
    "seq2seq_captioner": Captioner,
    "seq2seq_translator": Translator,
    "siglip_image_encoder": SiglipImageEncoder,
    "siglip_text_encoder": SiglipTextEncoder,
    "text_encoder": TextEncoder,
    "token_classifier": Classifier,
    "vector_classifier": Classifier,
    "vision_language": VisionLanguageGenerator,
    "word_embeddings": TextEncoder,
}


def create_engine(component: ModelComponent, backend: Backend) -> Engine:
    """Return the engine that runs `component`. It loads no weights until it is used."""
    if component.model_type not in ENGINE_CLASSES:
        raise ModelError(
            f"component {component.directory} has model_type {component.model_type!r}, which this version of anytell "
            f"cannot run; expected one of {', '.join(ENGINE_CLASSES)}"
        )
    return ENGINE_CLASSES[component.model_type](component, backend)
