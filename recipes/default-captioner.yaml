# The captioner of `default`. Its text (COCO, nocaps and Crossmodal-3600) and WordNet allow commercial use.
recipe: lexicon-captioner
extends: none
