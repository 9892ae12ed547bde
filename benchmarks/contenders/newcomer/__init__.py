"""The newcomer suite's models: one module per contender, with one function per model."""

TOPICS = 3
WORDS_CHECKED = 3  # Each document's chances of the commonest words do not depend on how topics are labelled.
HIDDEN_UNITS = 4
JITTER = 1e-6
GLOBAL_SCALE, SLAB_SCALE = 0.1, 2.0  # Of the regularised horseshoe.
LOG_KINETICS = (0.0, -2.5, -1.0)  # Prior means of the log absorption rate, elimination rate and volume.


def centred_kinetics(form):
    """Whether each is centred. "mixed" leaves out only the rates of elimination, which differ least."""
    return {
        "absorption": form != "non-centred",
        "elimination": form == "centred",
        "volume": form != "non-centred",
    }
