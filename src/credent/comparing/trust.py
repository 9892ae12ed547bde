"""Which fits have draws that can stand for the posterior."""

from credent.errors import FitError
from credent.options import APPROXIMATIONS, POINT_ESTIMATES
from credent.results.posterior import Posterior


def require_trusted(post: Posterior, purpose: str, may_approximate: bool = False) -> None:
    """`purpose` is the subject of a sentence, such as "The evidence"."""
    if post.method in POINT_ESTIMATES or (post.method in APPROXIMATIONS and not may_approximate):
        gives = "a point estimate" if post.method in POINT_ESTIMATES else "draws from an approximation"
        raise FitError(
            f'{purpose} needs draws from the posterior, and method="{post.method}" gives {gives}. '
            'Fit with method="auto".'
        )
    if not post.diagnostics.ok:
        raise FitError(
            f"{purpose} needs a fit that passed its checks, and this one did not. "
            + " ".join(post.diagnostics.problems)
        )
