"""The exceptions that end a command or a run, and the formatting of their messages."""

from collections.abc import Iterable

_MAX_LISTED_CHOICES = 30


class InputError(Exception):
    """A file, setting or argument from the user is invalid. The message names the cause; the exit code is 2."""


class ScenarioError(InputError):
    """A scenario does not compile. `problems` holds one message for each error, with its file and line."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__(problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)


class Fault(Exception):
    """A device or component failed. The run stops safely with the status `fault`, and the message as its reason."""


class SafetyStop(Fault):
    """A limit was crossed or data cannot be trusted. The run stops safely with the status `safety_stop`."""


class GuardViolationError(SafetyStop):
    """Raised by the guard. Its message already names the offending signal."""


class TickTimeoutError(BaseException):
    """Raised inside a call that blocks the loop. It is no Exception, so that the call does not catch it."""


class Finished(Exception):
    """Raised by a sensor or policy whose task is complete. The run stops with the status `completed`."""


def format_error(error: BaseException) -> str:
    """Return the message of `error`, prefixed with its type unless it is one of rigkit's."""
    if isinstance(error, InputError | Fault | TickTimeoutError | Finished):
        return str(error)
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    if isinstance(error, ModuleNotFoundError) and error.name:
        return f"{text}. Install the package that provides {error.name.partition('.')[0]}"
    return text


def format_suggestion(word: object, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the closest match to `word` among `choices`, or else lists them."""
    import difflib

    by_lowercase = {choice.lower(): choice for choice in choices}
    if matches := difflib.get_close_matches(str(word).lower(), by_lowercase, n=1):
        return f'Did you mean "{by_lowercase[matches[0]]}"?'
    if not by_lowercase:
        return "There are none."
    names = list(by_lowercase.values())
    return f"Choose from: {', '.join(names[:_MAX_LISTED_CHOICES])}{', ...' if names[_MAX_LISTED_CHOICES:] else '.'}"
