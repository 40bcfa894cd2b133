"""Compare SmolVLM in anytell with transformers in float32 and with llama.cpp, on the same tile and output length.

Reports whether the float path generates identical tokens, the speed of long descriptions, and with --quality the
scores of short captions in int8 and float32.
"""

import argparse
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from llama_cpp_peer import SLOT_COUNT, run_llama_server
from open_world import get_word_stems
from transformers import Idefics3ForConditionalGeneration

import anytell
from anytell.evaluation.metrics import caption_scores
from anytell.inputs.corpora import read_captions
from anytell.inputs.media import read_media
from anytell.runtime.execution.batching import count_available_cores
from anytell.runtime.vision_language.config import DEFAULT_REPOSITORY
from anytell.runtime.vision_language.descriptions import PROMPTS, generate_descriptions
from anytell.runtime.vision_language.generator import VisionLanguageGenerator

PROMPT, ANSWER_PREFIX = (text.format(medium="image") for text in PROMPTS["long"])


def sample_references(path: Path, count: int) -> dict[Path, list[str]]:
    references: dict[Path, list[str]] = {}
    for caption in read_captions(path, "en"):
        references.setdefault(caption.image, []).append(caption.text)
    return dict(list(references.items())[:: max(len(references) // count, 1)][:count])


def measure_texts(name: str, generate: Callable[[], list[str]]) -> list[str]:
    start_time = time.perf_counter()
    texts = generate()
    print(f"{name}: {len(texts) / (time.perf_counter() - start_time):.3f} images/s", flush=True)
    return texts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a directory with coco/ and open-world/things/")
    parser.add_argument("--images", type=int, default=20)
    parser.add_argument("--tokens", type=int, default=80, help="length of each long description")
    parser.add_argument("--threads", type=int, default=count_available_cores())
    parser.add_argument("--llama-cpp", nargs=3, metavar=("SERVER", "MODEL", "MMPROJ"), help="see llama_cpp_peer.py")
    parser.add_argument("--quality", type=int, default=0, metavar="IMAGES", help="images per scored test set")
    args = parser.parse_args()
    sys.path.append(str(Path(__file__).parents[1]))
    from tests.support.smolvlm import build_float_generator

    torch.set_num_threads(args.threads)
    checkpoint = DEFAULT_REPOSITORY.fetch_files("*.json", "model.safetensors")
    int8_generator = anytell.load(DEFAULT_REPOSITORY.name, threads=args.threads).get_vision_language_generator()
    float_generator = build_float_generator(int8_generator, checkpoint)
    reference_model = Idefics3ForConditionalGeneration.from_pretrained(checkpoint, dtype=torch.float32)
    for graph_name in ("step", "image_tokens"):
        int8_generator.get_graph(graph_name)

    def read_images(references: dict[Path, list[str]]) -> list[np.ndarray]:
        return [read_media(path, int8_generator.image_processor_config) for path in references]

    def generate_with_transformers() -> list[str]:
        prompt_ids = torch.from_numpy(int8_generator.encode_prompt(PROMPT, 1, ANSWER_PREFIX)).repeat(len(media), 1)
        output_ids = reference_model.generate(
            input_ids=prompt_ids,
            attention_mask=torch.ones_like(prompt_ids),
            pixel_values=torch.from_numpy(np.stack(media)).permute(0, 1, 4, 2, 3) / 127.5 - 1,
            min_new_tokens=args.tokens,
            max_new_tokens=args.tokens,
        )
        texts = int8_generator.tokenizer.decode_batch(output_ids[:, prompt_ids.shape[1] :].tolist())
        return [(ANSWER_PREFIX + text).strip() for text in texts]

    def generate_with(generator: VisionLanguageGenerator, image_count: int | None = None) -> list[str]:
        search = {"min_tokens": args.tokens, "max_tokens": args.tokens, "no_repeat": 0}
        return [
            result.text for result in generator.generate_answers(media[:image_count], PROMPT, search, ANSWER_PREFIX)
        ]

    media = read_images(sample_references(next(args.data.glob("coco/test.tsv*")), args.images))
    measure_texts("anytell int8", lambda: generate_with(int8_generator))
    measure_texts("anytell int8, one image", lambda: generate_with(int8_generator, 1))
    if args.llama_cpp:
        with run_llama_server(args.llama_cpp, args.threads, PROMPT, args.tokens) as describe_images:
            measure_texts("llama.cpp q8_0", lambda: describe_images(media[:SLOT_COUNT]))
    expected_texts = measure_texts("transformers float32, one batch", generate_with_transformers)
    match_count = sum(map(str.__eq__, generate_with(float_generator), expected_texts, strict=True))
    print(f"float path: {match_count} of {len(media)} outputs are identical to transformers'", flush=True)
    for test_set in ("coco", "open-world/things") if args.quality else ():
        references = sample_references(next(args.data.glob(f"{test_set}/test.tsv*")), args.quality)
        for name, generator in (("int8", int8_generator), ("float32", float_generator)):
            texts = [result.text for result in generate_descriptions(generator, read_images(references), "short", {})]
            if test_set == "coco":
                print(f"{name}: CIDEr {caption_scores(texts, list(references.values()), 'en')['CIDEr']:.1f}")
            else:
                pairs = zip(texts, references.values(), strict=True)
                is_named = [bool(get_word_stems(text) & get_word_stems(" ".join(names))) for text, names in pairs]
                print(f"{name}: names the subject in {np.mean(is_named):.0%}")


if __name__ == "__main__":
    main()
