"""An implementation of the ZeroNLG package's API on top of anytell's models."""

from typing import Any

import numpy as np

from anytell.errors import UsageError
from anytell.loading import load

UPSTREAM_MODEL_NAMES = ("zeronlg-4langs-vc", "zeronlg-4langs-mt")
Outputs = list[str] | dict[str, Any]


def _convert_to_array(embeddings: Any) -> np.ndarray:
    """Return a torch tensor or an array-like value as a NumPy array."""
    return np.asarray(embeddings.detach().cpu() if hasattr(embeddings, "detach") else embeddings)


class ZeroNLG:
    """Adapter with the signatures of `zeronlg.ZeroNLG`.

    Both upstream model names load `zero-shot`. Any `clip_model` selects CLIP ViT-B/32 as the image tower.
    """

    def __init__(
        self,
        multilingual_model: str,
        clip_model: str | None = None,
        use_clip_tokens: bool | None = None,
        load_clip_model: bool = True,
        device: object = None,
        framework_cls: object = None,
    ) -> None:
        if use_clip_tokens:
            raise UsageError(
                f"use_clip_tokens={use_clip_tokens!r} is not supported: the captioner takes one embedding per image"
            )
        is_upstream_name = str(multilingual_model).rpartition("/")[2] in UPSTREAM_MODEL_NAMES
        self.model = load("zero-shot" if is_upstream_name else multilingual_model, device=str(device or "cpu"))
        self.vision = "clip" if clip_model else None

    def forward(
        self,
        images: Any = None,
        texts: Any = None,
        image_embs: Any = None,
        text_embs: Any = None,
        num_frames: int = 8,
        lang: str | None = None,
        num_beams: int = 3,
        max_length: int = 30,
        min_length: int = 5,
        repetition_penalty: float = 1.0,
        return_all: bool = False,
        attend_to: object = None,
        task: str | None = None,
        **_: Any,
    ) -> Outputs:
        """Caption or translate the inputs, or their embeddings, into the language `lang`."""
        if task not in ("caption", "translate"):
            raise UsageError(f"task must be 'caption' or 'translate', got {task!r}")
        if not lang:
            raise UsageError(f"lang must be the code of the target language, got {lang!r}")
        inputs, embeddings = (images, image_embs) if task == "caption" else (texts, text_embs)
        if inputs is None and embeddings is None:
            parameters = "images or image_embs" if task == "caption" else "texts or text_embs"
            raise UsageError(f"task {task!r} requires {parameters}, but both are None")
        search_options: dict[str, Any] = {"beams": num_beams, "repetition_penalty": repetition_penalty}
        if task == "translate" and embeddings is None:
            # The length limits are ignored: the output length follows the source, so nothing is truncated.
            results_key = "results_at_student"
            results = self.model.translate(inputs, lang, min_tokens=1, **search_options)
        else:
            results_key = "results_at_teacher"
            if embeddings is None:
                image_features = self.model.look(inputs, vision=self.vision, frames=num_frames)
            else:
                vectors = _convert_to_array(embeddings)
                image_features = self.model.sights(vectors.mean(1) if vectors.ndim == 3 else vectors)
            # ZeroNLG's min_length and max_length include the BOS and EOS tokens.
            search_options |= {"min_tokens": max(min_length - 2, 1), "max_tokens": max(max_length - 2, 1)}
            results = self.model.describe(image_features, lang, **search_options)
            embeddings = np.array([features.shared_vector for features in image_features])
        output_texts = [result.text for result in results]
        return {results_key: output_texts, "source_embedding": embeddings} if return_all else output_texts

    __call__ = forward

    def forward_caption(self, images: Any = None, image_embs: Any = None, *args: Any, **kwargs: Any) -> Outputs:
        kwargs["task"] = "caption"
        return self.forward(images, None, image_embs, None, *args, **kwargs)

    def forward_translate(self, texts: Any = None, text_embs: Any = None, *args: Any, **kwargs: Any) -> Outputs:
        kwargs["task"] = "translate"
        return self.forward(None, texts, None, text_embs, 8, *args, **kwargs)
