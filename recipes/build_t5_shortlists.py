"""Build the packaged T5 shortlists from t5-small: python recipes/build_t5_shortlists.py.

A shortlist holds the tokens that one target language needs. Scoring the others would take a third of each decoder
step. `DecoderStep` also allows each sentence the tokens of its source, so that names can be copied.
"""

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from anytell.convert.t5 import SHORTLIST_FILE, SHORTLIST_SIZE, compute_vocabulary_digest
from anytell.convert.templates import pad_tensors
from anytell.convert.translators import read_translator
from anytell.network.decoder_step import DecoderStep, EncoderGraph
from anytell.network.seq2seq import Seq2SeqModel
from anytell.network.torch_backend import TorchGraph
from anytell.network.towers import load_tensors
from anytell.runtime.generation.beam_search import SearchOptions, run_beam_search
from anytell.runtime.generation.decoder_state import DecoderState
from anytell.runtime.model_directory.download import Repository
from anytell.runtime.vocabulary.tokenization import encode_sources, pad_sequences

T5_SMALL = Repository("google-t5/t5-small", "df1b051c49625cf57a3d0d8d3863ed4d13564fe4")
PROBE_SENTENCES = """\
The government announced on Monday that taxes on fuel and tobacco would rise by 12 percent next year.
Two children in yellow raincoats are jumping over a puddle while their dog watches.
Researchers found that the disease damages the liver and spreads through contaminated water.
Could you please tell me where I left my keys? I can't find them anywhere!
To install the update, open the settings menu, select your device and restart the computer.
The ancient kingdom was conquered in 1204, and its temples and palaces fell into ruin.
Our hotel offers spacious rooms with a balcony, free parking and a view of the mountains.
She scored twice in the second half, but her team still lost the championship final.
Mix the flour, butter and sugar in a bowl, then bake the dough for twenty minutes.
The court ruled that the contract was invalid because neither party had signed it.
Heavy snow and strong winds forced airlines to cancel flights across northern Europe.
"I have never been so frightened," he whispered, and slowly closed the door behind him.
Whales, birds and insects migrate thousands of kilometres in search of food.
The company's profits fell sharply as investors sold their shares (see table 3).
His latest novel, a comedy about an unhappy musician, was praised by critics.
Engineers measured the pressure, temperature and speed of the engine during the experiment.
""".splitlines()


def score_tokens(model: Seq2SeqModel, tokenizer: Tokenizer, lang: str, prompt: str) -> Tensor:
    """Return the mean of each token's highest logits during greedy translation of `PROBE_SENTENCES` into `lang`.

    The logits of a language's tokens are correlated, so a token can rank high without appearing in the translations.
    """
    ids, mask = pad_sequences(encode_sources(tokenizer, [prompt + text for text in PROBE_SENTENCES]))
    config, step_logits = model.config, list[Tensor]()
    encoder_outputs = TorchGraph(EncoderGraph(model))(ids=ids, mask=mask) | {"voice": np.zeros(len(ids), int)}
    with model.get_lm_head(lang).register_forward_hook(lambda _, __, logits: step_logits.append(logits.flatten(0, 1))):
        decoder = DecoderState(TorchGraph(DecoderStep(model, lang)), encoder_outputs, config.start, config.end)
        run_beam_search(decoder, 2 * mask.sum(1), SearchOptions(beams=1))
    logits = torch.cat(step_logits)
    return (logits - logits.mean(1, keepdim=True)).topk(len(PROBE_SENTENCES), dim=0).values.mean(0)


def main() -> None:
    translator = read_translator(T5_SMALL.fetch_files("*.json", "model.safetensors"), T5_SMALL.name)
    model, tokenizer = Seq2SeqModel(translator.config).eval(), translator.source_tokenizer
    load_tensors(model, pad_tensors(translator.config, translator.tensors))
    bitmaps = {}
    for lang, prompt in translator.prompts.items():
        scores = score_tokens(model, tokenizer, lang, prompt).numpy()
        scores[translator.config.end] = np.inf
        ranks = np.argsort(np.argsort(-scores, kind="stable"))
        bitmaps[lang] = np.packbits(ranks < SHORTLIST_SIZE)
    np.savez_compressed(SHORTLIST_FILE, digest=compute_vocabulary_digest(tokenizer), **bitmaps)


if __name__ == "__main__":
    main()
