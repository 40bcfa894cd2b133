"""t5-small in transformers, the eager PyTorch baseline."""

from itertools import batched
from typing import Any

import torch
import transformers
from samples import T5_MODEL

from anytell.inputs.languages import get_language_name


def load_t5(device: str = "cpu", dtype: torch.dtype = torch.float32) -> tuple[Any, Any]:
    """Return the tokenizer and the model."""
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(T5_MODEL, dtype=dtype).to(device)
    return transformers.AutoTokenizer.from_pretrained(T5_MODEL), model


def format_prompt(text: str, to: str) -> str:
    return f"translate English to {get_language_name(to)}: {text}"


def translate_with_t5(tokenizer: Any, model: Any, texts: list[str], to: str = "de", batch_size: int = 16) -> list[str]:
    """Translate `texts` with four beams, in batches of similar length."""
    outputs = {}
    for batch in batched(sorted(set(texts), key=len), batch_size, strict=False):
        inputs = tokenizer([format_prompt(text, to) for text in batch], return_tensors="pt", padding=True)
        max_tokens = 2 * inputs["input_ids"].shape[1]
        token_ids = model.eval().generate(**inputs.to(model.device), num_beams=4, max_new_tokens=max_tokens)
        outputs |= zip(batch, tokenizer.batch_decode(token_ids, skip_special_tokens=True), strict=True)
    return [outputs[text] for text in texts]
