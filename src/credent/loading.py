"""`cr.load`. A file may hold the fit of a model, of a formula or to a partitioned table."""

import os

from credent.errors import ModelError
from credent.fitting.model import PARTITIONED, Model
from credent.results.posterior import Posterior


def load(path: str | os.PathLike, model: Model | None = None) -> Posterior:
    """Open a saved posterior. With its model, which is checked against the file, it can predict too."""
    if model is not None and not isinstance(model, Model):
        raise ModelError("model= takes the function that @cr.model decorates, not a problem made from it.")
    return with_model(opened(path), model)


def opened(path: str | os.PathLike) -> Posterior:
    """What the file alone gives. A formula's file describes its own model."""
    from credent.results import storage
    from credent.results.checked_file import interpreting

    post = storage.load(path)
    if post.saved is None or post.saved.formula is None:
        return post
    from credent.formula.regression import restored

    with interpreting(path, "a formula's fit"):
        return restored(post)


def with_model(post: Posterior, model: Model | None) -> Posterior:
    """Finish what `opened` began."""
    if post.saved is not None and PARTITIONED in post.saved.stand_ins:
        from credent.partitioned.posterior import restored

        return restored(post, model and model.function)
    if model is not None:
        from credent.fitting.loading import attach

        attach(post, model.function)
    return post
