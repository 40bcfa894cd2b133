"""Builders of string catalogs in each format, from a mapping of keys to texts."""

import json
from html import escape

import javaproperties


def build_android_resources(resources):
    namespace = 'xmlns:xliff="urn:oasis:names:tc:xliff:document:1.2"'
    return f'<?xml version="1.0" encoding="utf-8"?>\n<resources {namespace}>{resources}\n</resources>\n'


def build_qt_message(source, translation="", attributes=""):
    state = "" if translation else ' type="unfinished"'
    return (
        f"\n    <message{attributes}>\n        <source>{source}</source>"
        f"\n        <translation{state}>{translation}</translation>\n    </message>"
    )


def build_qt_catalog(messages, language=""):
    return (
        f'<?xml version="1.0" encoding="utf-8"?>\n<!DOCTYPE TS>\n<TS version="2.1" language="{language}">\n'
        f"<context>\n    <name>Main</name>{messages}\n</context>\n</TS>\n"
    )


def _quote(text):
    return json.dumps(text, ensure_ascii=False)


def _join_entries(format_entry, strings):
    return "".join(format_entry(key, text) for key, text in strings.items())


def _format_android_string(key, text):
    return f'\n    <string name="{key}">{escape(_quote(text)[1:-1].replace("'", r"\'"), quote=False)}</string>'


def _build_xcstrings(strings):
    entries = {
        key: {"localizations": {"en": {"stringUnit": {"state": "translated", "value": text}}}}
        for key, text in strings.items()
    }
    return json.dumps({"sourceLanguage": "en", "strings": entries, "version": "1.0"}, indent=2, separators=(",", " : "))


def _build_xliff(strings):
    units = _join_entries(
        lambda key, text: f'\n<trans-unit id="{key}"><source>{escape(text)}</source></trans-unit>', strings
    )
    return f'<xliff version="1.2"><file original="app" source-language="en"><body>{units}\n</body></file></xliff>\n'


APP_CATALOGS = {
    "a.json": lambda strings: json.dumps({"app": strings}, indent=2) + "\n",
    "a.yml": lambda strings: (
        "# App\nen:\n  app:\n" + _join_entries(lambda key, text: f"    {key}: {_quote(text)}\n", strings)
    ),
    "a.xml": lambda strings: build_android_resources(_join_entries(_format_android_string, strings)),
    "a.strings": lambda strings: _join_entries(lambda key, text: f'/* {key} */\n"{key}" = {_quote(text)};\n', strings),
    "a.properties": lambda strings: javaproperties.dumps(strings, timestamp=False),
    "a.xcstrings": _build_xcstrings,
    "a.xlf": _build_xliff,
    "a.ts": lambda strings: build_qt_catalog(_join_entries(lambda _, text: build_qt_message(escape(text)), strings)),
    "a.pot": lambda strings: _join_entries(lambda _, text: f'#: a.c\nmsgid {_quote(text)}\nmsgstr ""\n\n', strings),
}
