"""Translation of one catalog string, with its markup, format arguments, ICU clauses and accelerator."""

import re
from collections.abc import Mapping, Sequence
from copy import replace
from dataclasses import dataclass

from anytell.inputs.documents.context import DocumentContext
from anytell.inputs.documents.markup.inline import InlineTranslator
from anytell.inputs.documents.markup.tokens import MarkupToken, TokenKind, extract_text, serialize_tokens
from anytell.inputs.documents.messages import accelerators, arguments, icu, plurals
from anytell.inputs.documents.messages.reserved_values import is_reserved_value
from anytell.inputs.documents.messages.syntax import TOKEN_REFERENCE, MessageSyntax
from anytell.inputs.documents.messages.tokenizer import MessageTokenizer

__all__ = ["TOKEN_REFERENCE", "MessageSyntax", "translate_message", "translate_plural_forms"]

DEFAULT_SYNTAX = MessageSyntax()


def translate_message(
    text: str,
    context: DocumentContext,
    syntax: MessageSyntax = DEFAULT_SYNTAX,
    *,
    external_tokens: Sequence[MarkupToken] = (),
    sample_count: int | None = None,
) -> str | None:
    """Return the translation of an unescaped catalog string, or None if any part of it was omitted.

    `external_tokens` resolves each `TOKEN_REFERENCE` in `text`; the references are copied to the result. The translator
    reads `sample_count` in the position of the count argument, which selects the plural form of the translation.
    """
    if text in context.memory:
        return context.memory[text]
    if is_reserved_value(text):
        return text
    return context.translate_entry(
        lambda entry_context: _MessageTranslator(entry_context, syntax, external_tokens).translate(text, sample_count)
    )


def translate_plural_forms(
    sources: Mapping[str, str], context: DocumentContext, syntax: MessageSyntax = DEFAULT_SYNTAX
) -> dict[str, str] | None:
    """Translate texts keyed by CLDR plural category into one text per category of the target language.

    Returns None if any translation was omitted.
    """
    translations = {}
    for category, form in plurals.select_category_sources(sources, context.target_language).items():
        translation = translate_message(form.text, context, syntax, sample_count=form.sample_count)
        if translation is None:
            return None
        translations[category] = translation
    return translations


@dataclass(frozen=True)
class _MessageTranslator:
    context: DocumentContext
    syntax: MessageSyntax
    external_tokens: Sequence[MarkupToken]
    clause_depth: int = 0
    count_argument: str | None = None  # the argument of the innermost plural clause, to which `#` refers

    def translate(self, text: str, sample_count: int | None) -> str:
        """Translate the branches of each ICU clause, then the text around the clauses."""
        self.context.check_depth(self.clause_depth)
        fragments, external_count = [], len(self.external_tokens)
        clause_tokens: list[MarkupToken] = []
        for preceding_text, clause in icu.split_clauses(text):
            fragments.append(preceding_text)
            if clause:
                fragments.append(f"\0{external_count + len(clause_tokens)}\0")
                clause_tokens.append(MarkupToken(TokenKind.PLACEHOLDER, self._translate_clause(clause)))
        if not clause_tokens:
            return self._translate_inline(text, self.external_tokens, sample_count)

        def resolve_clause(match: re.Match[str]) -> str:
            index = int(match[1]) - external_count
            return clause_tokens[index].raw if index >= 0 else match[0]

        translation = self._translate_inline("".join(fragments), [*self.external_tokens, *clause_tokens], sample_count)
        return TOKEN_REFERENCE.sub(resolve_clause, translation)

    def _translate_clause(self, clause: icu.Clause) -> str:
        count_argument = self.count_argument if clause.kind == "select" else clause.argument
        branch_translator = replace(self, clause_depth=self.clause_depth + 1, count_argument=count_argument)
        # A plural clause within a plural clause multiplies the branches, so the expansion depth is limited.
        language = self.context.target_language if self.clause_depth < icu.MAX_EXPANSION_DEPTH else None
        return icu.rewrite_clause(clause, language, branch_translator.translate)

    def _translate_inline(self, text: str, referenced_tokens: Sequence[MarkupToken], sample_count: int | None) -> str:
        syntax = self.syntax
        tokenizer = MessageTokenizer(text, syntax, referenced_tokens, self.clause_depth > 0, bool(self.count_argument))
        tokens, accelerator = accelerators.remove_accelerator(tokenizer.tokenize(), syntax.accelerator_markers)
        tokens = arguments.index_sequential_arguments(tokens)
        if sample_count is not None:
            tokens = plurals.set_count_sample(tokens, sample_count, self.count_argument)
        can_reorder = arguments.can_use_positions(tokens, syntax)
        escape = tokenizer.build_escape_function(extract_text(tokens), accelerator and accelerator.marker)
        translator = InlineTranslator(
            self.context, escape, is_valid=None if can_reorder else arguments.has_source_order
        )
        translated_tokens = translator.translate_tokens(tokens)
        if translated_tokens == tokens:
            return text
        if not arguments.has_source_order(translated_tokens):
            translated_tokens = arguments.insert_positions(translated_tokens)
        if accelerator:
            translated_tokens = accelerators.insert_accelerator(translated_tokens, accelerator)
        return serialize_tokens(tokenizer.repair_delimiters(translated_tokens))
