"""The prompts that tell a photo from a drawing, map, chart or screenshot, and the caption of each."""

from collections.abc import Callable, Sequence

import numpy as np

from anytell.runtime.model_directory.weights import Tensors

# A prompt with "{}" is averaged over these subjects, which leaves the direction of its medium.
SUBJECTS = ("a dog", "a man", "a woman", "a house", "a flower", "a car", "a tool", "a landscape")

# Kind, caption, prompt, and the logit margin over a photo that it needs, which was chosen on validation images.
# The margins are large because a photo prompt names no content. An empty caption leaves the image to the decoder, and
# one that ends in " of" precedes the decoder's. The first row of each kind is its most general.
IMAGE_KINDS = (
    ("photo", "", "a photo of {}.", 0),
    ("photo", "", "a product photo of {} on a white background.", 0),
    ("photo", "", "an old black and white photograph of {}.", 0),
    ("drawing", "a drawing of", "a drawing of {}.", 1.1),
    ("drawing", "a drawing of", "a cartoon clip art of {}.", 2),
    ("painting", "a painting of", "an oil painting of {}.", 1),
    ("map", "a map", "a map.", 6.5),
    ("map", "a world map", "a world map.", 7.5),
    ("map", "a street map", "a street map.", 7.5),
    ("map", "a map", "a weather map of a storm track.", 7),
    ("chart", "a chart", "a chart of data.", 6.5),
    ("chart", "a bar chart", "a bar chart.", 7),
    ("chart", "a line graph", "a line graph.", 6.5),
    ("chart", "a pie chart", "a pie chart.", 9),
    ("chart", "a scatter plot", "a scatter plot.", 7.5),
    ("chart", "a heat map", "a heatmap plot.", 9),
    ("diagram", "a diagram", "a diagram.", 6.5),
    ("diagram", "a flowchart", "a flowchart.", 8.5),
    ("diagram", "a chemical structure diagram", "a chemical structure diagram.", 9.5),
    ("diagram", "a floor plan", "a floor plan.", 8.5),
    ("diagram", "a table of data", "a table of data with rows and columns.", 8),
    ("screenshot", "a screenshot", "a screenshot.", 7),
    ("screenshot", "a screenshot of a web page", "a screenshot of a web page.", 7),
    ("screenshot", "a screenshot of a dialog box", "a screenshot of a dialog box.", 7),
    ("screenshot", "a screenshot of a form", "a screenshot of a form with input fields.", 7),
    ("screenshot", "a screenshot of a menu", "a screenshot of a dropdown menu.", 7.5),
    ("screenshot", "a screenshot of source code", "a screenshot of source code in an editor.", 7.5),
    ("screenshot", "a screenshot of a terminal", "a screenshot of a terminal.", 8.5),
    ("screenshot", "a screenshot of a spreadsheet", "a screenshot of a spreadsheet.", 8),
    ("screenshot", "a screenshot of a chat", "a screenshot of a chat conversation.", 9),
    ("screenshot", "a screenshot of a video game", "a screenshot of a video game.", 9.5),
    ("page", "a page of text", "a page of printed text.", 6.5),
    ("page", "a handwritten document", "a handwritten document.", 7.5),
    ("page", "a receipt", "a printed receipt.", 8.5),
    ("page", "a sheet of music", "sheet music.", 9),
    ("page", "a newspaper page", "a newspaper page.", 7.5),
    ("slide", "a presentation slide", "a presentation slide with a title and bullet points.", 7.5),
    ("sign", "", "a sign with text.", 4.5),
    ("sign", "a poster", "a poster with text.", 7),
    ("sign", "text on a plain background", "words written on a plain background.", 5.5),
    ("logo", "a logo", "a logo.", 6.5),
    ("logo", "a flag", "a flat graphic of a flag.", 8.5),
    ("logo", "a coat of arms", "a coat of arms.", 9),
)


def embed_image_kinds(embed_texts: Callable[[Sequence[str]], np.ndarray]) -> tuple[list[list[str]], Tensors]:
    """Return the "image_kinds" of a SigLIP image encoder's config, and its tensors."""
    prompts = [prompt.format(subject) for _, _, prompt, _ in IMAGE_KINDS for subject in SUBJECTS]
    embeddings = embed_texts(prompts).reshape(len(IMAGE_KINDS), len(SUBJECTS), -1).mean(1)
    bias = -np.array([margin for *_, margin in IMAGE_KINDS], np.float32)
    return [[kind, caption] for kind, caption, *_ in IMAGE_KINDS], {"kinds.prompts": embeddings, "kinds.bias": bias}
