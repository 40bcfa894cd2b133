"""Exceptions for expected failures. Each message is a single line that states the cause and the fix."""

from itertools import pairwise


class AnytellError(Exception):
    """Base class of all expected failures. The CLI uses `status` as its exit status."""

    status = 1


class InputError(AnytellError, ValueError):
    """An input file, image or text is invalid."""


class LimitError(InputError):
    """An input exceeds a documented limit on size, nesting depth or time."""


class ModelError(AnytellError):
    """A model or a tower cannot be found, downloaded or loaded."""


class UnreachableSourceError(ModelError):
    """A model source cannot be reached, so its other models are unavailable as well."""


class RegressionError(AnytellError):
    """A trained model was written, but scores below its initial model."""


class UsageError(AnytellError, ValueError):
    """An argument is invalid, for example an unknown language, model or option."""

    status = 2


def reraise_signal_handler_error(error: BaseException) -> None:
    """Raise `error` if a signal handler raised it, so that an `except` clause does not report it as its own failure.

    A handler's frame has the interrupted frame as an argument, or runs the code of an installed handler.
    """
    import signal
    from traceback import walk_tb

    handler_codes = {getattr(signal.getsignal(number), "__code__", None) for number in signal.valid_signals()}
    for (caller, _), (frame, _) in pairwise(walk_tb(error.__traceback__)):
        if frame.f_code in handler_codes or any(value is caller for value in frame.f_locals.values()):
            raise error
