"""Measure the quality loss of int8 inference relative to fp32, and whether outputs depend on the batch.

    python benchmarks/exactness.py DATA --translator RUN --captioner RUN [--only t5]

Each RUN is a training directory that includes its checkpoints, which contain the unquantized weights.
"""

import argparse
from functools import partial
from pathlib import Path

import torch
import transformers
from samples import (
    T5_MODEL,
    TEST_SETS,
    format_bleu,
    sample_images,
    sample_sentences,
    translate_texts,
    translate_unbatched,
)

import anytell
from anytell.evaluation.metrics import caption_scores
from anytell.loading import load_components
from anytell.runtime.execution.backend import OnnxBackend
from anytell.runtime.execution.batching import count_available_cores, map_batches
from anytell.runtime.generation.beam_search import SearchOptions
from anytell.runtime.translation.translator import Translator


def format_batch_invariance(batched_outputs: list[str], unbatched_outputs: list[str]) -> str:
    match_count = sum(
        batched == unbatched for batched, unbatched in zip(batched_outputs, unbatched_outputs, strict=True)
    )
    return f"{match_count} of {len(batched_outputs)} outputs are identical with and without batching"


def benchmark_translator(args: argparse.Namespace) -> None:
    texts, references = sample_sentences(args.data, TEST_SETS["Multi30k"], args.count)
    int8_model, fp32_model = (anytell.load(args.translator, device=device) for device in ("cpu", "torch"))
    outputs = [translate_texts(model, texts) for model in (int8_model, fp32_model)]
    print(f"Multi30k en-de, int8 and fp32: {format_bleu(outputs, references)};", end=" ")
    print(format_batch_invariance(outputs[0], translate_unbatched(partial(translate_texts, int8_model), texts)))


def benchmark_captioner(args: argparse.Namespace) -> None:
    images = sample_images(args.data, args.count)
    int8_model, fp32_model = (anytell.load(args.captioner, device=device) for device in ("cpu", "torch"))
    image_features = int8_model.look(images)  # the image encoder always runs with batch size 1
    outputs = [
        [result.text for result in results]
        for results in (int8_model.describe(image_features), fp32_model.caption(images))
    ]
    scores = [caption_scores(texts, list(images.values()), "en")["CIDEr"] for texts in outputs]
    print("Flickr8k en, int8 and fp32: CIDEr {:.1f}, {:.1f};".format(*scores), end=" ")
    print(format_batch_invariance(outputs[0], [int8_model.describe([features])[0].text for features in image_features]))


@torch.no_grad()
def benchmark_t5(args: argparse.Namespace) -> None:
    """Compare t5-small with transformers, without sentence splitting.

    The default is greedy search, because beam search is much slower in transformers.
    """
    baseline_model = transformers.AutoModelForSeq2SeqLM.from_pretrained(T5_MODEL)
    tokenizer = transformers.AutoTokenizer.from_pretrained(T5_MODEL)
    (component,) = load_components(T5_MODEL)
    translator = Translator(component, OnnxBackend(count_available_cores()))

    def translate_fp32(prompt: str, batch: list[str]) -> list[str]:
        inputs = tokenizer([prompt + text for text in batch], padding=True, return_tensors="pt")
        max_new_tokens = 2 * inputs["input_ids"].shape[1] + 5
        output_ids = baseline_model.generate(**inputs, num_beams=args.beams, max_new_tokens=max_new_tokens)
        return tokenizer.batch_decode(output_ids, skip_special_tokens=True)

    def translate_int8(language: str, batch: list[str]) -> list[str]:
        results = translator.translate_sentences(batch, language, SearchOptions(beams=args.beams))
        return [result.text for result in results]

    for language in ("de", "fr"):
        texts, references = sample_sentences(args.data, TEST_SETS["FLORES"], args.count, language)
        int8_outputs = translate_int8(language, texts)
        fp32_outputs = map_batches(
            partial(translate_fp32, component.config["prompts"][language]),
            texts,
            [len(text) for text in texts],
            batch_tokens=6000 // args.beams,
            threads=1,
        )
        quality = format_bleu([int8_outputs, fp32_outputs], references, language)
        print(f"t5-small, FLORES en-{language}, anytell and transformers fp32: {quality};", end=" ")
        unbatched_outputs = translate_unbatched(partial(translate_int8, language), texts[:32])
        print(format_batch_invariance(int8_outputs[:32], unbatched_outputs), flush=True)


BENCHMARKS = {"translator": benchmark_translator, "captioner": benchmark_captioner, "t5": benchmark_t5}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    parser.add_argument("--translator", default="default")
    parser.add_argument(
        "--captioner", nargs="+", default=["zero-shot"], help="captioner run, and the bridge run if it is separate"
    )
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--beams", type=int, default=1, help="beam size for t5-small in both implementations")
    args = parser.parse_args()
    transformers.logging.set_verbosity_error()
    for name in args.only:
        BENCHMARKS[name](args)


if __name__ == "__main__":
    main()
