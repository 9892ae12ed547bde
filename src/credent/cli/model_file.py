"""Run the user's model file, and describe a failure by the user's own line."""

import linecache
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType

from credent.errors import CredentError, ModelError, unknown_name
from credent.fitting.model import Model
from credent.loading import opened, with_model
from credent.results.posterior import Posterior

# Not "__main__", so that a script's own `if __name__ == "__main__":` block does not run a second fit.
_MODULE_NAME = "credent_model_file"


def is_formula(argument: str) -> bool:
    """A file's name can hold a ~ too, as Windows's short names do."""
    return "~" in argument and not os.path.isfile(argument) and not argument.endswith((".py", ".nc"))


def load_fit(path: Path, model_file: Path | None) -> Posterior:
    """A saved fit with its model. A formula's file holds its own."""
    post = opened(path)
    if post.problem is not None:
        return post
    if model_file is None:
        raise ModelError(f"{path} was fitted with a model file. Name that file with --model model.py.")
    assert post.saved is not None
    return with_model(post, load_model(model_file, likeliest=post.saved.model))


def load_model(path: Path, name: str | None = None, likeliest: str | None = None) -> Model:
    """The model called `name`. With no name, the `likeliest` if the file has it, or else its only one."""
    namespace = vars(_run(path))

    models = {key: value for key, value in namespace.items() if isinstance(value, Model)}
    if not models:
        raise ModelError(f"{path} defines no model. Put @credent.model above a function at its top level.")
    name = name or (likeliest if likeliest in models else None)
    if name is not None:
        if name not in models:
            raise unknown_name(name, list(models), kind="model")
        return models[name]
    if len({id(model) for model in models.values()}) > 1:
        raise ModelError(f"{path} defines several models: {', '.join(models)}. Choose one with --model NAME.")
    return next(iter(models.values()))


def describe_failure(error: Exception, path: Path | None) -> str | None:
    """A short message for an error that the user can put right, or None for a fault in Credent."""
    if path is None:
        return str(error) if isinstance(error, CredentError) else None
    message = str(error) if isinstance(error, CredentError) else f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError) and error.filename in (str(path), None):
        line, message = error.lineno, f"{type(error).__name__}: {error.msg}"
    else:
        frames = traceback.extract_tb(error.__traceback__)
        line = next((frame.lineno for frame in reversed(frames) if frame.filename == str(path)), None)
    if not line:
        return message if isinstance(error, CredentError | SyntaxError) else None
    if f"{path.name}, line {line}" in message:
        return message
    return f"{message}\n  {path}, line {line}: {linecache.getline(str(path), line).strip()}"


def _run(path: Path) -> ModuleType:
    if path.suffix.lower() in {".csv", ".tsv", ".parquet", ".xlsx"}:
        raise ModelError(f"{path} is a table. The model file comes first: credent fit model.py {path}")
    try:
        source = path.read_bytes()
    except OSError as error:
        hint = "" if path.suffix == ".py" else ' A formula needs a ~ and quotes, as in "y ~ x".'
        raise ModelError(f"Cannot read {path}: {error.strerror}.{hint}") from None
    module = ModuleType(_MODULE_NAME)
    module.__file__ = str(path)
    # Dataclasses and `inspect` look a module up by name.
    sys.modules[_MODULE_NAME] = module
    # The file may import its neighbours. They come last, so that none hides a library imported later.
    sys.path.append(str(path.resolve().parent))
    try:
        exec(compile(source, str(path), "exec"), vars(module))
    except SystemExit:
        raise ModelError(
            f'{path} exits when it is run. Put its script part under `if __name__ == "__main__":`.'
        ) from None
    return module
