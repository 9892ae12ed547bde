from credent.inputs.columns import *  # noqa: F403
