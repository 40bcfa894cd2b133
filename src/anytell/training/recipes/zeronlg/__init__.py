"""ZeroNLG: captioning and translation trained on text only."""
