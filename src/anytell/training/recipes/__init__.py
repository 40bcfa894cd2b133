"""The recipe registry. A recipe is an options class that names its task function; each method has one package."""

from anytell.training.recipes.calibration import options as calibration
from anytell.training.recipes.cross_lingual import options as cross_lingual
from anytell.training.recipes.grid_captioner import options as grid_captioner
from anytell.training.recipes.masking import options as masking
from anytell.training.recipes.translation import options as translation
from anytell.training.recipes.zeronlg import caption_options
from anytell.training.recipes.zeronlg import options as zeronlg

RECIPES = {
    name: recipe
    for module in (zeronlg, caption_options, grid_captioner, masking, translation, cross_lingual, calibration)
    for name, recipe in module.RECIPES.items()
}
