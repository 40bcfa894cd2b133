"""Descriptions of the server for its page and for LibreTranslate clients."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from anytell.apps.server import schemas
from anytell.apps.server.directions import Directions
from anytell.apps.server.language_codes import describe_language, to_api_code
from anytell.apps.server.settings import MB, Settings
from anytell.inputs.documents import BINARY_SUFFIXES, SUFFIXES
from anytell.inputs.folders import MEDIA_SUFFIXES
from anytell.inputs.languages import get_text_direction
from anytell.runtime.caption_styles import STYLES
from anytell.runtime.results import LOW_CONFIDENCE_THRESHOLD

if TYPE_CHECKING:
    from anytell.runtime.model import Model

TYPING_DELAY_MILLISECONDS = 200


def get_public_model_name(model: Model) -> str:
    """Return the model name without parent directories, so that clients do not learn server paths."""
    return " + ".join(Path(name).name for name in model.name.split(" + "))


def rename_description(openapi_description: dict[str, Any]) -> dict[str, Any]:
    """Return the description with the title "LibreTranslate", without which Dialect rejects a server."""
    return openapi_description | {"info": openapi_description["info"] | {"title": "LibreTranslate"}}


class CapabilityHandlers:
    def __init__(self, model: Model, settings: Settings, directions: Directions) -> None:
        self.model, self.settings, self.directions = model, settings, directions
        languages = dict.fromkeys([*directions.known_languages, *model.caption_languages])
        self._right_to_left_codes = [to_api_code(code) for code in languages if get_text_direction(code) == "rtl"]

    async def get_capabilities(self) -> schemas.Capabilities:
        """Return the server's limits, and the capabilities that `/languages` does not list."""
        english_targets = (await self.directions.get_index()).get("en", {})
        unavailable_languages = set(self.model.translated_caption_languages).difference(english_targets)
        caption_languages = [code for code in self.model.caption_languages if code not in unavailable_languages]
        return schemas.Capabilities(
            model=get_public_model_name(self.model),
            keyRequired=bool(self.settings.api_keys),
            captionLanguages=list(map(describe_language, caption_languages)),
            captionStyles=[style for style in STYLES if style != "tags" or self.model.supports_tags],
            rightToLeftLanguages=self._right_to_left_codes,
            documentSuffixes=sorted(SUFFIXES),
            binaryDocumentSuffixes=sorted(BINARY_SUFFIXES),
            mediaSuffixes=sorted(MEDIA_SUFFIXES),
            doubtful=LOW_CONFIDENCE_THRESHOLD,
            maxChars=self.settings.max_chars,
            maxUploadBytes=self.settings.max_upload_mb * MB,
            maxDocumentBytes=self.settings.max_document_mb * MB,
        )

    async def get_frontend_settings(self) -> schemas.FrontendSettings:
        """Return the settings that LibreTranslate clients read when they connect."""
        targets = [target for directions in (await self.directions.get_index()).values() for target in directions]
        default_target = "en" if "en" in targets or not targets else targets[0]
        return schemas.FrontendSettings(
            charLimit=self.settings.max_chars,
            frontendTimeout=TYPING_DELAY_MILLISECONDS,
            apiKeys=bool(self.settings.api_keys),
            keyRequired=bool(self.settings.api_keys),
            supportedFilesFormat=sorted(SUFFIXES),
            language={
                "source": schemas.Language(code="auto", name="Auto Detect"),
                "target": describe_language(default_target),
            },
        )
