"""The exceptions that voxlet raises, by what a caller can do about them."""


class VoxletError(Exception):
    """The base of them all. The message names the cause."""


class InvalidInputError(VoxletError, ValueError):
    """The audio, text or setting can't be used as given."""


class NotFoundError(VoxletError, LookupError):
    """No model, voice or file has this name."""


class AlreadyExistsError(VoxletError):
    """The name is taken."""


class UnsupportedError(VoxletError):
    """This machine, runtime or model can't do what was asked."""


class OutOfMemoryError(VoxletError, MemoryError):
    """The model doesn't fit the memory budget."""


class BusyError(VoxletError):
    """The engine has no room for this request now; a later one may succeed."""


class DeviceLostError(VoxletError):
    """The GPU or one of a model's threads has failed, and the process must be restarted."""
