"""An exception for each status of the C library."""

import re


class Error(Exception):
    """Any failure of Tenon's. The message says what is wrong, where in the model, and what to do."""


class ArgumentError(Error, ValueError):
    """The caller's mistake, such as an unknown name or a misshapen input."""


class FileError(Error, OSError):
    """A file cannot be read or written."""


class ModelError(Error):
    """A model or artifact is damaged, or contradicts itself."""


class UnsupportedError(Error):
    """Valid, but not something that Tenon or this machine can do."""


class ToolchainError(Error):
    """The C compiler is missing, or failed."""


class RunError(Error):
    """The data broke one of the model's rules, such as with an index out of range."""


class RemoteError(Error, ConnectionError):
    """A server cannot be reached, or the session on it has ended."""


_KINDS = {
    1: ArgumentError,
    2: FileError,
    3: ModelError,
    4: UnsupportedError,
    5: ToolchainError,
    7: RunError,
    9: RemoteError,
}
_KEYWORDS = {
    "--shape": "shapes={name: sizes}",
    "--typical": "typical={name: sizes}",
    "--const": "constants={name: array}",
    "--outputs": "outputs=[name]",
    "--state": "state={output: input}",
    "--state-dtype": "state_dtype=name",
    "--operator": "operators={name: function}",
    "--encoder": "encoder=path",
    "--decoder-ids": "decoder_ids=ids",
    "--prompt-tokens": "prompt_tokens=count",
    "--new-tokens": "new_tokens=count",
    "--params": "params=path",
    "--calibration": "calibration=samples",
    "--weights": "weights=type",
    "--keep-float": "keep_float=[name]",
    "--max-error": "max_error=share",
    "--tuning": "tuning=path",
    "--no-fallback": "fallback=False",
    "--target-host": "target_host=target",
    "--secret-file": "secret_file=path",
    "--key": "key=name",
    "--budget": "budget=seconds",
    "--threads": "threads=count",
    "--serial": "serial=port",
    "--flash": "flash=True",
    "--timeout": "timeout=seconds",
}


def from_status(status: int, message: str) -> Error:
    """The library words its cures for the command, so a note gives their spelling in Python."""
    error = _KINDS.get(status, Error)(message)
    flags = dict.fromkeys(re.findall(r"--[\w-]+", message))
    if spellings := [f"{flag} is {_KEYWORDS[flag]}" for flag in flags if flag in _KEYWORDS]:
        error.__notes__ = [f"In Python, {', and '.join(spellings)}."]
    return error
