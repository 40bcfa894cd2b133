"""User actions on the web page, for Playwright tests."""

from pathlib import Path

REMOTE_HOST = "anytell.test"  # resolves to loopback, but unlike loopback it is not a secure context
MARKUP = "<img src=x onerror=alert(1)>"
_DISPATCH_FILE_EVENT = """(element, [eventType, files]) => {
    const data = new DataTransfer();
    for (const [name, bytes] of files) data.items.add(new File([new Uint8Array(bytes)], name));
    const options = {dataTransfer: data, clipboardData: data, bubbles: true, cancelable: true};
    element.dispatchEvent(new (eventType === "drop" ? DragEvent : ClipboardEvent)(eventType, options));
}"""


def drop_files(page, data_by_name, selector="body", event_type="drop"):
    files = [[name, list(data)] for name, data in data_by_name.items()]
    page.locator(selector).evaluate(_DISPATCH_FILE_EVENT, [event_type, files])


def choose_language(page, button_name, query):
    """Open the language dialog with the button `button_name`, and choose the first match of `query` by keyboard."""
    page.get_by_role("button", name=button_name).press("Enter")
    page.keyboard.type(query)
    page.keyboard.press("Enter")


def download_file(page, control):
    """Activate `control` by keyboard, and return the name and the bytes of the download."""
    with page.expect_download() as download:
        control.press("Enter")
    return download.value.suggested_filename, Path(download.value.path()).read_bytes()
