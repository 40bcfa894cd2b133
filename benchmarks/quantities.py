"""Check that 200 sentences keep the value of their quantity, and measure the cost of the checks around the model.

    python benchmarks/quantities.py [--model small] [--data DATA_DIRECTORY]

Each of 50 quantities is put into 4 sentences. Its accepted translations are written out below as regular expressions,
independently of the parser. Directions that the model lacks are skipped. With --data, the script also translates
FLORES validation sentences, and reports chrF and the fraction of CPU time that is spent outside the model.
"""

import argparse
import re
import time
from collections import Counter
from pathlib import Path
from unittest.mock import patch

from samples import sample_sentences

import anytell
from anytell.evaluation.metrics import translation_scores
from anytell.runtime.results import LOW_CONFIDENCE_THRESHOLD
from anytell.runtime.translation.translator import Translator

TEMPLATES = {
    ("en", "amount"): "It costs {}.|The city spent {} on roads.|She said that {} is too much.|We need {} by Monday.",
    ("en", "measure"): "Add {} to the tank.|The label says {}.|We measured {} yesterday.|It should be {} at most.",
    ("en", "time"): "The plane lands at {}.|We meet at {} in the hall.|The shop closes at {}.|At {}, he went home.",
    ("en", "ordinal"): "We live on the {} floor.|It is her {} book.|He won the {} race.|This is the {} time.",
    ("en", "label"): "Install {} first.|The manual mentions {}.|We found {} in the list.|Is {} correct?",
    ("de", "amount"): "Es kostet {}.|Die Stadt gab {} aus.|Er hat {} gespart.|Wir brauchen {} bis Montag.",
    ("de", "measure"): "Der Hund wiegt {}.|Auf dem Schild steht {}.|Wir haben {} gemessen.|Es sind höchstens {}.",
    ("de", "time"): "Der Zug fährt um {}.|Wir treffen uns um {} im Park.|Der Laden schließt um {}.|Um {} ging er heim.",
    ("de", "ordinal"): "Wir wohnen im {} Stock.|Er ist im {} Jahr.|Sie gewann den {} Preis.|Das ist der {} Versuch.",
    ("fr", "amount"): "Cela coûte {}.|La ville a dépensé {}.|Il a économisé {}.|Il nous faut {} avant lundi.",
    ("fr", "time"): "Le train part à {}.|Nous arrivons à {} au parc.|Le magasin ferme à {}.|Il est parti à {}.",
    ("fr", "ordinal"): "Il vit au {} étage.|C'est son {} livre.|Elle a gagné le {} prix.|C'est le {} essai.",
    ("zh", "amount"): "这个项目花了{}。|他有{}。|公司去年赚了{}。|我们需要{}。",
}
# Direction, kind, source quantity, accepted translations.
CASES = r"""
en-de; amount; 1,000 dollars; 1[. ]?000(?![,.]?\d)|[Tt]ausend
en-de; amount; $1,234.50; 1[. ]?234,50?(?!\d)
en-de; amount; 2 trillion dollars; (2|zwei) (Billionen|Bio)
en-de; amount; 3.5 billion euros; 3,5 (Milliarden|Mrd)
en-de; amount; a billion dollars; (1|[Ee]ine) (Milliarde|Mrd)
en-de; amount; £5bn; (5|fünf) (Milliarden|Mrd)
en-de; measure; 250 ml; 250 ?(ml|Milliliter)
en-de; measure; 25°C; 25 ?(° ?C|Grad)
en-de; measure; 0.125 kg; 0,125 ?(kg|Kilo)
en-de; measure; -3.5 dB; [-−]3,5 ?(dB|Dezibel)
en-de; time; 11 pm; 23([:.]00)? Uhr|(11|elf) Uhr (abends|nachts)
en-de; time; 6:45 pm; 18[:.]45|6[:.]45 Uhr abends
en-de; time; half past seven; 0?7[:.]30|19[:.]30|halb acht
en-de; time; a quarter to nine; 0?8[:.]45|20[:.]45|[Vv]iertel vor neun
en-de; ordinal; 3rd; 3\. |dritte
en-de; label; version 2.10; 2\.10
en-de; label; order 4711-0815; 4711-0815
en-de; label; +49 30 1234567; \+49 30 1234567
en-fr; amount; 12,500 dollars; 12 ?500(?![,.]?\d)
en-fr; amount; 4 billion dollars; (4|quatre) milliards
en-fr; amount; 1.2 trillion euros; 1,2 billion|1 ?200 milliards
en-fr; measure; 1.75 m; 1,75 ?m
en-fr; measure; 12.5%; 12,5 ?(%|pour ?cent|p\. ?100)
en-fr; time; 9 pm; 21 ?(h|:00)|(9|neuf) (h|heures) du soir
en-fr; time; ten past four; (0?4|16) ?[h:] ?10|quatre heures dix
en-fr; ordinal; 21st; 21 ?(e|ème)|vingt.et.unième
en-fr; label; Python 3.14; 3\.14
en-zh; amount; 3.5 million dollars; 350 ?万|3\.5 ?百万
en-zh; amount; 2 billion dollars; 20 ?亿
en-zh; time; 8 pm; 20[:点时]|晚上? ?[8八]
de-en; amount; 1.000 Euro; 1,?000(?![,.]?\d)|thousand
de-en; amount; 19,99 €; 19\.99
de-en; amount; 3 Billionen Dollar; (3|three) trillion
de-en; amount; 2,5 Mrd. Euro; 2\.5 ?(billion|bn)
de-en; amount; eine Milliarde Euro; (1|one|a) billion
de-en; measure; 1,250 kg; 1\.250? ?(kg|kilo)
de-en; time; 23 Uhr; 11(:00)? ?[Pp]\.?[Mm]|23:00
de-en; time; halb acht; 7[:.]30|half past seven
de-en; time; Viertel vor sechs; 5[:.]45|quarter to six
de-en; ordinal; 3.; 3rd|third
de-en; ordinal; 22.; 22nd|twenty-second
de-fr; amount; 1.500,75 Euro; 1 ?500,75
de-zh; amount; 3 Billionen Dollar; 3 ?万亿
fr-en; amount; 12 500,5 euros; 12[, ]?500\.50?(?!\d)
fr-en; amount; 2 billions de dollars; (2|two) trillion
fr-en; time; 18h30; 6:30 ?[Pp]\.?[Mm]|18:30
fr-en; time; sept heures et demie; 7[:.]30|half past seven
fr-en; ordinal; 3e; 3rd|third
zh-en; amount; 3.5万元; 35,?000(?![,.]?\d)
zh-en; amount; 2亿美元; 200 million|200,000,000
"""


def check_quantities(model: anytell.Model) -> None:
    counts: Counter[str] = Counter()
    for line in CASES.strip().splitlines():
        direction, kind, quantity, expected = line.split("; ")
        source, to = direction.split("-")
        texts = [template.format(quantity) for template in TEMPLATES[source, kind].split("|")]
        try:
            results = model.translate(texts, to, source=source)
        except anytell.UsageError:
            continue
        for text, result in zip(texts, results, strict=True):
            if re.search(rf"(?<!\d)(?<!\d[.,])(?:{expected})", " ".join(result.text.split())):
                counts["correct"] += 1
            else:
                counts["flagged" if result.confidence < LOW_CONFIDENCE_THRESHOLD else "wrong and not flagged"] += 1
                print(f"{text} -> {result.text} ({result.confidence:.2f})")
    print(f"{counts.total()} sentences: {dict(counts)}")


def measure_overhead(model: anytell.Model, data_directory: Path, count: int) -> None:
    texts, references = sample_sentences(data_directory, "tests/flores-val", count)
    translate_sentences, calls = Translator.translate_sentences, []

    def translate_with_timer(translator, sentences, lang, options):
        start = time.process_time()
        results = translate_sentences(translator, sentences, lang, options)
        calls.append((time.process_time() - start, len(sentences)))
        return results

    model.translate(texts[:5], "de", source="en")
    with patch.object(Translator, "translate_sentences", translate_with_timer):
        start = time.process_time()
        outputs = [result.text for result in model.translate(texts, "de", source="en")]
        total_time = time.process_time() - start
    model_time, retry_count = sum(seconds for seconds, _ in calls), sum(size for _, size in calls[1:])
    print(
        f"FLORES en-de, {len(texts)} sentences: chrF {translation_scores(outputs, references, 'de')['chrF']:.2f}, "
        f"{1 - model_time / total_time:.1%} of {total_time:.1f} s outside the model, {retry_count} retries"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="small")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--count", type=int, default=200, help="number of FLORES sentences")
    args = parser.parse_args()
    loaded_model = anytell.load(args.model, threads=1)
    check_quantities(loaded_model)
    if args.data:
        measure_overhead(loaded_model, args.data, args.count)
