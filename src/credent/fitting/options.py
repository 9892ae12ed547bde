from credent.errors import require_choice  # noqa: F401
from credent.memory import require_memory, usable_memory  # noqa: F401
from credent.options import *  # noqa: F403
