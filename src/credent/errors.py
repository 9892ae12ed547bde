"""Everything that Credent raises on purpose."""


class CredentError(Exception):
    """The base of every deliberate error. Its message names the cause and the remedy."""


class ModelError(CredentError):
    """The model, or a distribution in it, is written in a way that cannot work."""


class ShapeError(ModelError):
    """Two shapes or axes do not fit together."""


class DataError(CredentError):
    """An input, an observation or a file holds something that the model cannot take."""


class FitError(CredentError):
    """Inference cannot start or cannot go on."""


class UnknownNameError(CredentError, KeyError, AttributeError):
    """No variable has this name. It is a KeyError and an AttributeError too, as lookups expect."""

    def __str__(self) -> str:
        return str(self.args[0])


def unknown_name(name: str, known: list[str], kind: str = "variable") -> UnknownNameError:
    """The error for a name that is not among `known`, with the nearest spelling."""
    from difflib import get_close_matches

    spellings = {other.casefold(): other for other in known}
    close = get_close_matches(str(name).casefold(), spellings, n=1)
    hint = f" Did you mean '{spellings[close[0]]}'?" if close else ""
    listed = ", ".join(known[:20]) + (", ..." if len(known) > 20 else "")
    return UnknownNameError(f"There is no {kind} named '{name}'.{hint} Known names: {listed or 'none'}.")
