"""Regenerate the registry of pretrained translators.

python recipes/build_registry.py MOZILLA_JSON [OPUS_MT_DIRECTIONS] [--pin]

MOZILLA_JSON is a copy of db/models.json from Mozilla's bucket. OPUS_MT_DIRECTIONS lists one SOURCE-TARGET suffix of a
Helsinki-NLP/opus-mt repository per line; without it, the current OPUS-MT entries are kept. --pin asks the hub for the
revision, size and license of each.
"""

import argparse
import json
from pathlib import Path
from typing import Any

from anytell.convert.marian_languages import expand_language_code
from anytell.inputs.languages import is_language, normalize_language
from anytell.runtime.translation.registry import REGISTRY_FILE

type Record = dict[str, Any]

RELEASE_STATUSES = ("Release", "Release Desktop", "Release Android")  # in order of preference
SCORE_KEYS = {"BLEU": ("bleu", 1), "chrF": ("chrf", 1), "COMET": ("comet22", 100)}
# Mozilla publishes no compressed sizes. Gzip leaves about 73% of the weights; the other files add about 3 MB.
COMPRESSION_RATIO, AUXILIARY_BYTES = 0.73, 3_000_000
# Multilingual models, for the major languages that have no bilingual model. Their other languages are too weak.
OPUS_MT_GROUPS = {
    "bat-en": ["lt"],
    "en-bat": ["lt", "lv"],
    "en-roa": ["pt"],
    "en-trk": ["tr"],
    "grk-en": ["el"],
    "roa-en": ["pt", "ro"],
}
T5_SMALL = {
    "name": "google-t5/t5-small",
    "source_languages": ["en"],
    "target_languages": ["de", "fr", "ro"],
    "download_size": 244_000_000,
    "revision": "df1b051c49625cf57a3d0d8d3863ed4d13564fe4",
}


def build_mozilla_records(mozilla_registry: Record) -> list[Record]:
    """Return the released model of each direction. A code that is an alias, as `no` is of `nb`, is skipped."""
    records: dict[str, Record] = {}
    for entries in mozilla_registry["models"].values():
        if not (released := [entry for entry in entries if entry["releaseStatus"] in RELEASE_STATUSES]):
            continue
        entry = min(released, key=lambda entry: RELEASE_STATUSES.index(entry["releaseStatus"]))
        source, target = normalize_language(entry["sourceLanguage"]), normalize_language(entry["targetLanguage"])
        weight_file, metrics = entry["files"]["model"], entry.get("metrics", {}).get("flores200-plus", {})
        record = {
            "name": f"mozilla-{source}-{target}",
            "source_languages": expand_language_code(source) if source == "hbs" else [source],
            "target_languages": [target],
            "download_size": round(int(weight_file["uncompressedSize"] * COMPRESSION_RATIO) + AUXILIARY_BYTES, -6),
            "scores": {
                name: round(metrics[key] * scale, 1) for name, (key, scale) in SCORE_KEYS.items() if metrics.get(key)
            },
            "paths": {key: file["path"] for key, file in entry["files"].items()},
            "sha256": weight_file["uncompressedHash"],
            "size": weight_file["uncompressedSize"],
        }
        records.setdefault(f"{source}-{target}", record)
    return list(records.values())


def build_opus_mt_records(directions: list[str]) -> list[Record]:
    """Return the bilingual models of languages with two-letter codes, and then OPUS_MT_GROUPS."""
    records = []
    for direction in sorted(directions, key=OPUS_MT_GROUPS.__contains__):
        codes = direction.split("-")
        if direction in OPUS_MT_GROUPS:
            sources, targets = ([code] if code == "en" else OPUS_MT_GROUPS[direction] for code in codes)
        elif len(codes) == 2 and all(len(code) == 2 and code.islower() and is_language(code) for code in codes):
            sources, targets = expand_language_code(codes[0]), [normalize_language(codes[1])]
            targets += ["zh-Hant"] if direction == "en-zh" else []
        else:
            continue
        if sources != targets:
            name = f"Helsinki-NLP/opus-mt-{direction}"
            records.append({"name": name, "source_languages": sources, "target_languages": targets})
    return records


def fetch_repository_fields(name: str) -> Record:
    """Return the current revision, the download size and the license of a hub repository."""
    from huggingface_hub import model_info

    info = model_info(name, files_metadata=True)
    sizes = {file.rfilename: file.size for file in info.siblings}
    download_size = sizes.get("model.safetensors") or sizes["pytorch_model.bin"]
    return {"revision": info.sha, "download_size": download_size, "license": info.card_data.license}


def format_registry(sections: dict[str, tuple[Record, list[Record]]]) -> str:
    """Return the registry as JSON with one model per line."""
    section_texts = [
        f'"{family}": {{"defaults": {json.dumps(defaults)}, "models": [\n{",\n".join(map(json.dumps, records))}\n]}}'
        for family, (defaults, records) in sections.items()
    ]
    return f"{{{',\n'.join(section_texts)}}}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mozilla_json", type=Path)
    parser.add_argument("opus_mt_directions", type=Path, nargs="?")
    parser.add_argument("--pin", action="store_true")
    args = parser.parse_args()
    if args.opus_mt_directions:
        opus_mt_records = build_opus_mt_records(args.opus_mt_directions.read_text().split())
    else:
        opus_mt_records = json.loads(REGISTRY_FILE.read_bytes())["opus-mt"]["models"]
    if args.pin:
        opus_mt_records = [record | fetch_repository_fields(record["name"]) for record in opus_mt_records]
    mozilla_records = build_mozilla_records(json.loads(args.mozilla_json.read_bytes()))
    opus_mt_defaults = {"source": "hub", "license": "Apache-2.0 or CC-BY-4.0", "download_size": 300_000_000}
    sections = {
        "mozilla": ({"source": "mozilla", "license": "MPL-2.0"}, mozilla_records),
        "opus-mt": (opus_mt_defaults, opus_mt_records),
        "t5": ({"source": "hub", "license": "Apache-2.0"}, [T5_SMALL]),
    }
    REGISTRY_FILE.write_text(format_registry(sections), "utf-8")


if __name__ == "__main__":
    main()
