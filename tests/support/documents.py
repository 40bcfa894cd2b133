"""Fake translators and builders for small documents."""

import io
import re
import zipfile

from anytell.inputs.documents import translate_document

TAG_PATTERN = r"</?g\d+>|<x\d+/>"
WORD_NAMESPACE = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'
PO_HEADER = 'msgid ""\nmsgstr ""\n"Language: de\\n"\n"Content-Type: text/plain; charset=UTF-8\\n"\n\n'
ASS_HEADER = (
    "[Script Info]\nTitle: keep\n\n[Events]\n"
    "Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text\n"
)
ASS_DIALOGUE_PREFIX = "Dialogue: 0,0:00:01.00,0:00:02.00,Default,bob,0,0,0,,"


def translate_to_uppercase(text):
    """Uppercase `text`, except for its inline tags."""
    return re.sub(rf"({TAG_PATTERN})|.", lambda match: match[1] or match[0].upper(), text)


def translate_to_reversed(text):
    """Uppercase `text` and reverse its words and tags. Each opening tag still precedes its closing tag."""
    tokens = [
        re.sub("^<(/?)g", lambda match: "<g" if match[1] else "</g", token)
        for token in re.split(rf"({TAG_PATTERN}| )", text)
    ]
    return translate_to_uppercase("".join(reversed(tokens)))


def translate_source(file_name, source, translator=translate_to_uppercase, *, to="de", **options):
    """Translate the document `source` (str or bytes) and return the same type. `translator` is a function or dict."""
    translate_text = translator.__getitem__ if isinstance(translator, dict) else translator
    data = source.encode() if isinstance(source, str) else source
    output = translate_document(data, file_name, lambda texts: list(map(translate_text, texts)), to=to, **options)
    return output.decode() if isinstance(source, str) else output


def collect_translator_inputs(file_name, source, **options):
    """Return the texts that the translator receives for the document `source`."""
    texts = []

    def record_text(text):
        texts.append(text)
        return text

    translate_source(file_name, source, record_text, **options)
    return texts


def build_srt(*texts, interval_seconds=2):
    """Return a SubRip file with one two-second cue per text, starting every `interval_seconds`."""
    cues = []
    for index, text in enumerate(texts):
        start_seconds = index * interval_seconds
        cues.append(f"{index + 1}\n00:00:{start_seconds:02},000 --> 00:00:{start_seconds + 2:02},000\n{text}\n\n")
    return "".join(cues)


def build_xliff(units, file_attributes=' target-language="de-CH"'):
    return f'<?xml version="1.0"?>\n<xliff version="1.2"><file{file_attributes}><body>{units}</body></file></xliff>'


def build_trans_unit(source, sibling_elements="", attributes=""):
    return f"<trans-unit id='1'{attributes}>\r\n  <source>{source}</source>{sibling_elements}</trans-unit>"


def build_docx_run(text, *property_names):
    properties = f"<w:rPr>{''.join(f'<w:{name}/>' for name in property_names)}</w:rPr>" if property_names else ""
    return f'<w:r>{properties}<w:t xml:space="preserve">{text}</w:t></w:r>'


def build_docx(body, **extra_parts):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("[Content_Types].xml", "<Types/>")
        archive.writestr("word/document.xml", f"<w:document {WORD_NAMESPACE}><w:body>{body}</w:body></w:document>")
        for part_name, content in extra_parts.items():
            archive.writestr(f"word/{part_name}.xml", content)
    return output.getvalue()


def read_docx_part(data, part_name="document"):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return archive.read(f"word/{part_name}.xml").decode()
