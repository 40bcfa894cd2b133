"""Training subword vocabularies, and initializing their embeddings from a tower."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from torch import Tensor, nn
from torch.nn.utils import parametrize

from anytell.inputs.languages import is_unspaced_language
from anytell.inputs.text.markers import MARKERS
from anytell.network.transformer import Embedding
from anytell.runtime.vocabulary.tokenization import EOS_ID, SPECIAL_TOKENS, UNK_ID
from anytell.training.feature_cache import FrozenTower

# Matches a marker, or a word, digit or symbol with its leading space. Markers are never merged with other characters.
PRE_TOKEN_PATTERN = rf"[{MARKERS}]|▁?[\p{{L}}\p{{M}}]+|▁?[^▁{MARKERS}]|▁"


def train_vocabulary(texts: Sequence[str], size: int, lang: str, subwords: str = "bpe") -> Tokenizer:
    """Train a BPE or WordPiece tokenizer that is lossless, except for rare characters outside its alphabet."""
    prepend_scheme = "never" if is_unspaced_language(lang) else "always"
    vocabulary = Tokenizer(models.BPE(unk_token=SPECIAL_TOKENS[UNK_ID]))
    vocabulary.normalizer = normalizers.NFC()
    vocabulary.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Metaspace(prepend_scheme=prepend_scheme),
            pre_tokenizers.Split(Regex(PRE_TOKEN_PATTERN), "isolated"),
        ]
    )
    vocabulary.decoder = decoders.Metaspace(prepend_scheme=prepend_scheme)
    vocabulary.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", EOS_ID)])
    # Select the alphabet here: BpeTrainer's limit_alphabet breaks ties nondeterministically, which prevents resuming.
    code_points, counts = np.unique(np.frombuffer("".join(texts).encode("utf-32-le"), np.uint32), return_counts=True)
    frequent_code_points = code_points[np.argsort(-counts, kind="stable")[: max(size * 3 // 5, 40)]]
    alphabet = sorted({*map(chr, frequent_code_points), *MARKERS, "▁"} - {" "})
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        min_frequency=2,
        special_tokens=list(SPECIAL_TOKENS),
        initial_alphabet=alphabet,
        limit_alphabet=len(alphabet),
        show_progress=False,
    )
    vocabulary.train_from_iterator(texts, trainer)
    if subwords == "wordpiece":  # WordPieceTrainer also learns its pieces by BPE merges
        piece_ids = vocabulary.get_vocab()
        vocabulary.model = models.WordPiece(piece_ids, unk_token=SPECIAL_TOKENS[UNK_ID], continuing_subword_prefix="")
    return vocabulary


def map_pieces(new_vocabulary: Tokenizer, old_vocabulary: Tokenizer) -> list[list[int]]:
    """Return the `old_vocabulary` token IDs of each piece of `new_vocabulary`; none if they would include UNK."""
    old_piece_ids = old_vocabulary.get_vocab()
    mapping = []
    for piece in map(new_vocabulary.id_to_token, range(new_vocabulary.get_vocab_size())):
        if piece in old_piece_ids:
            mapping.append([old_piece_ids[piece]])
        else:
            token_ids = [token.id for token in old_vocabulary.model.tokenize(piece)]
            mapping.append([] if UNK_ID in token_ids else token_ids)
    return mapping


class _TiedEmbeddings(nn.Module):
    """Parametrization of an embedding matrix as a learned linear projection of fixed tower embeddings."""

    def __init__(self, tower_embeddings: Tensor) -> None:
        super().__init__()
        self.tower_embeddings = nn.Buffer(tower_embeddings, persistent=False)

    def forward(self, projection: Tensor) -> Tensor:
        return self.tower_embeddings @ projection

    def right_inverse(self, embeddings: Tensor) -> Tensor:
        return torch.linalg.lstsq(self.tower_embeddings, embeddings, driver="gelsd").solution


def _embed_pieces(vocabulary: Tokenizer, row_count: int, tower: FrozenTower) -> Tensor:
    """Return the mean tower input embedding of each piece, as [row_count, dim], including the padding rows."""
    pieces = [vocabulary.id_to_token(piece_id) or "" for piece_id in range(row_count)]
    sequences = tower.tokenize([piece.replace("▁", " ") for piece in pieces])
    sequences = [token_ids[1:-1] or token_ids for token_ids in sequences]
    offsets = torch.tensor(np.cumsum([0, *map(len, sequences[:-1])]))
    token_embeddings = tower.embed_tokens(torch.tensor(np.concatenate(sequences)))
    return F.embedding_bag(torch.arange(len(token_embeddings)), token_embeddings, offsets)


def initialize_embeddings_from_tower(
    embeddings: list[tuple[Embedding, Tokenizer]], tower: FrozenTower, *, tie: bool
) -> None:
    """Initialize each piece's embedding from the PCA projection of its mean tower embedding.

    With `tie`, the matrix is parametrized as a linear projection of the tower embeddings throughout training.
    """
    piece_embeddings = [_embed_pieces(vocabulary, len(embedding.table), tower) for embedding, vocabulary in embeddings]
    global_mean = torch.cat(piece_embeddings).mean(0)
    principal_axes = torch.linalg.eigh(torch.cat(piece_embeddings).T.cov()).eigenvectors.flip(1)
    for (embedding, _), tower_embeddings in zip(embeddings, piece_embeddings, strict=True):
        centered_embeddings = tower_embeddings - global_mean
        rank = min(embedding.table.shape[1], len(principal_axes))
        with torch.no_grad():
            embedding.table.mul_(0.5)  # the remaining random values distinguish pieces with equal tower embeddings
            embedding.table[:, :rank] += 0.7 * F.normalize(centered_embeddings @ principal_axes[:, :rank], dim=1)
        if tie:
            parametrize.register_parametrization(embedding, "table", _TiedEmbeddings(centered_embeddings))
