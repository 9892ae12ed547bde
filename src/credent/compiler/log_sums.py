"""A sum of logarithms as the logarithm of a product, which costs a multiplication a row instead of a log.

The running product's exponent is moved to an integer after each step, so it can never overflow.
"""

import math
from collections import Counter
from functools import reduce

from credent.compiler import operations
from credent.compiler.lanes import Cell, Lanes
from credent.compiler.schedule import Loop, Task
from credent.compiler.vector_elementary import at_most
from credent.graph.node import Node

_MANTISSA_BITS, _BIAS = 52, 1023


def summed_logs(loop: Loop) -> list[Task]:
    """The sums whose terms are logs that nothing else in the loop needs.

    log1p qualifies only inside softplus. Elsewhere it is there for its relative precision near 0.
    """
    uses = Counter(arg for node in loop.body for arg in node.args) + Counter(
        task.source for task in loop.tasks
    )
    computed = set(loop.body)
    return [
        task
        for task in loop.tasks
        if task.kind == "sum"
        and task.source in computed
        and uses[task.source] == 1
        and (
            task.source.op == "log"
            or (task.source.op == "log1p" and operations.is_exp_of_negative(task.source.args[0]))
        )
    ]


class LogSum:
    def __init__(self, zeros: Lanes) -> None:
        self._product, self._least = Cell(zeros.like(1.0)), Cell(zeros)
        self._exponent = Cell(zeros.like(0, "i64"))

    def add(self, log: Node, argument: Lanes, mask: Lanes | None) -> None:
        factor = operations.as_number(argument) if log.op == "log" else 1.0 + argument
        factor = factor if mask is None else mask.select(factor, 1.0)
        # Softplus's factors lie between 1 and 2 already. Any other could overflow the product in one step.
        if log.op == "log":
            self._least.set(reduce(lambda a, b: (b < a).select(b, a), factor.split(), self._least.get()))
            factor = self._without_exponent(factor)
        self._product.set(self._without_exponent(self._product.get() * reduce(Lanes.__mul__, factor.split())))

    def _without_exponent(self, x: Lanes) -> Lanes:
        """Scaling by multiplication, not by masking bits, keeps a zero, an infinity or a NaN what it is."""
        power = at_most((x.bits() & (0x7FF << _MANTISSA_BITS)).from_bits(), 2.0 ** (_BIAS - 1)).bits()
        self._exponent.add((power >> _MANTISSA_BITS).fold() - _BIAS * len(x.parts))
        return x * ((2 * _BIAS << _MANTISSA_BITS) - power).from_bits()

    def total(self) -> Lanes:
        mantissa = reduce(Lanes.__mul__, self._product.get().scalars())
        exponent = self._exponent.get().total().convert("sitofp", "double")
        return (self._least.get().total() < 0.0).select(
            math.nan, mantissa.call("log") + exponent * math.log(2.0)
        )
