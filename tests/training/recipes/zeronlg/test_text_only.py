"""`lexicon-captioner` and `bridge projection=memory`, end to end on a tiny random SigLIP and a toy WordNet."""

import itertools

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import anytell
from anytell.training.recipes.zeronlg.lexicon_captioner.caption_parsing import NounForm, parse_caption
from tests.support.training import perturb_weights, train_tiny_model

SYNSETS = [  # lemma, lexicographer file and hypernym
    ("entity", 3, None),
    ("animal", 3, "entity"),
    *((name, 5, "animal") for name in ("dog", "cat", "horse", "owl")),
    ("beagle", 5, "dog"),
    *((name, 6, "entity") for name in ("bench", "truck")),
    *((name, 18, "entity") for name in ("person", "nurse")),
]
ANIMALS, PLACES = ("dog", "cat", "horse", "owl", "beagle"), ("bench", "truck")
CAPTIONS = [
    f"A {subject} {verb} on a {place}."
    for subject, verb, place in itertools.product((*ANIMALS, "nurse"), ("is sitting", "standing", "sleeping"), PLACES)
]


def write_wordnet(directory):
    offsets = {lemma: f"{index:08}" for index, (lemma, _, _) in enumerate(SYNSETS)}
    data_lines = [
        f"{offsets[lemma]} {category:02} n 01 {lemma} 0 {f'001 @ {offsets[hypernym]} n 0000' if hypernym else '000'}"
        for lemma, category, hypernym in SYNSETS
    ]
    index_lines = [f"{lemma} n 1 1 @ 1 0 {offset}" for lemma, offset in offsets.items()]
    files = {
        "data.noun": data_lines,
        "index.noun": index_lines,
        "index.verb": ["sit v"],
        "index.adj": [],
        "cntlist.rev": [],
    }
    for name, lines in files.items():
        (directory / name).write_text("".join(f"{line}\n" for line in lines))


def write_siglip(directory):
    words = sorted({word for caption in CAPTIONS for word in caption.lower().rstrip(".").split()} | {"person"})
    tokenizer = Tokenizer(models.WordLevel({x: i for i, x in enumerate(["<pad>", "<eos>", "<unk>", *words])}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(single="$A <eos>", special_tokens=[("<eos>", 1)])
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    config = transformers.SiglipConfig(text_config=sizes | {"vocab_size": 32}, vision_config=sizes | {"patch_size": 56})
    perturb_weights(transformers.SiglipModel(config)).save_pretrained(directory)
    tokenizer.save(str(directory / "tokenizer.json"))


def test_text_only_recipes_produce_model_that_captions_embeddings_and_images(
    toy_data_directory, tower_directory, isolated_cache, tmp_path
):
    write_wordnet(tmp_path)
    write_siglip(tmp_path / "siglip")
    (tmp_path / "captions.en.txt").write_text("\n".join(CAPTIONS))
    options = {"data": tmp_path / "captions.en.txt", "vision": tmp_path / "siglip"}
    bridge = train_tiny_model(
        "bridge", tmp_path / "bridge", projection="memory", tower=tower_directory / "text", extends="none", **options
    )
    options |= {"images": toy_data_directory / "images", "wordnet": tmp_path, "extends": bridge, "steps": 150}
    noise = {"noise": 0.1, "semantic_noise": 0, "distractor_weight": 0, "mean_score_weight": 0, "learning_rate": 1e-2}
    model = anytell.load(train_tiny_model("lexicon-captioner", tmp_path / "captioner", **options, **noise))

    lexicon_names = [line.split("\t")[0] for line in (tmp_path / "captioner/lexicon.txt").read_text().splitlines()]
    assert {"dog", "bench"} <= set(lexicon_names) and "nurse" not in lexicon_names
    assert "nurse" not in (tmp_path / "captioner/vocabulary.en.json").read_text()
    vectors = model.embed(texts=[f"a photo of a {name}." for name in ("dog", "cat", "truck")])
    captions = [result.text for result in model.describe(model.sights(vectors - vectors.mean(0)))]
    assert all(text[0].isupper() and text.endswith(".") and "<" not in text for text in captions)
    images = sorted((toy_data_directory / "images").iterdir())[:3]
    assert model.caption(images)[1] == model.caption(images[1])[0]
    bridged_vectors = np.array([features.shared_vector for features in model.look(images)])
    assert bridged_vectors.shape == (3, 32) and np.allclose(np.linalg.norm(bridged_vectors, axis=1), 1, atol=1e-4)


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("There is a very old dog that is sitting on an ottoman.", "a old [dog] sitting on a ottoman"),
        ("A picture of a nurse with two teddy bears", "a person with two [teddy bears]"),
        ("A black man and a lady near a dog bowl.", "a man and a woman near a dog bowl"),
        ("An Asian woman with a dog.", None),
        ("A homeless man on a bench.", None),
        ("dog on bench", None),
        ("A dog in Central Park.", None),
    ],
)
def test_parse_caption_normalizes_wording_and_rejects_attributes_of_people(caption, expected):
    noun_forms = {"dog": NounForm(0, False, True), "teddy bears": NounForm(1, True, False)}
    template = parse_caption(caption, noun_forms, {"nurse": "person"}, {"sit"})
    text = template and " ".join(f"[{x}]" if i in template.mentions else x for i, x in enumerate(template.tokens))
    assert text == expected
