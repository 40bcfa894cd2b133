"""The HTTP server: LibreTranslate's API, endpoints for captions, embeddings and classification, and a web page."""
