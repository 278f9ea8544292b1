"""The failures that the command line reports without a traceback."""


class ExportError(Exception):
    """The checkpoint or the request can't be used; the message names the cause."""

    #: The command's exit status, which `src/store/bundles/exporter/process.rs` reads.
    status = 2


class DownloadError(ExportError):
    """Hugging Face can't be reached, or doesn't give the model."""

    status = 3
