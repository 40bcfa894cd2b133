"""The command-line interface, the HTTP server and the Ray integration, as thin layers over the library."""
