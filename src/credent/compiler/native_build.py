"""Compiles a fixed kernel with Numba, into an object file that needs nothing of Numba's."""

from collections.abc import Callable, Iterator
from itertools import count
from types import FunctionType
from typing import Any, cast

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, overload
from numba.np.arrayobj import populate_array

from credent.compiler import jit
from credent.compiler.native_calls import ENTRY, call_program, helpers_of

_WORD, _POINTER = ir.IntType(64), ir.IntType(8).as_pointer()
# Its type hints describe the function that makes an intrinsic, not the intrinsic.
intrinsic: Any = extending.intrinsic


def _options(reorder_sums: bool) -> Any:
    # Kernels allocate nothing, so they need no reference counts, which cost more than a leapfrog step.
    return {
        "_nrt": False,
        "error_model": "numpy",
        "fastmath": {"reassoc", "contract"} if reorder_sums else False,
    }


@intrinsic
def _call_by_address(typing_context: Any, address: Any, workspace: Any, table: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        function = builder.inttoptr(args[0], ir.FunctionType(ir.VoidType(), [_POINTER] * 2).as_pointer())
        array = context.make_array(signature.args[1])(context, builder, args[1])
        builder.call(function, [builder.bitcast(array.data, _POINTER), builder.inttoptr(args[2], _POINTER)])

    return types.void(address, workspace, table), generate


overload(call_program, jit_options=_options(False))(
    lambda address, workspace, table: (
        lambda address, workspace, table: _call_by_address(address, workspace, table)
    )
)


class _Unit:
    """A kernel and its helpers, lowered into one module that LLVM optimises once.

    Left to itself, Numba optimises and assembles each helper with all that it calls, so the deepest are
    compiled once for every level above them.
    """

    def __init__(self, function: Callable, reorder_sums: bool) -> None:
        self.library = cpu_target.target_context.codegen().create_library(function.__name__)
        self._flags = cast(Any, compiler.Flags())
        cpu_target.options.parse_as_flags(self._flags, _options(reorder_sums) | {"nopython": True})
        self._flags.no_compile = self._flags.no_cpython_wrapper = self._flags.no_cfunc_wrapper = True
        self._lowered: dict[tuple[Callable, tuple], Any] = {}
        # Numba's registrations last for the process, so each unit registers copies of its own.
        copies = {
            helper: FunctionType(helper.__code__, dict(helper.__globals__))
            for helper in helpers_of(function)
            if helper is not call_program
        }
        for copy in copies.values():
            for name, value in copy.__globals__.items():
                if isinstance(value, FunctionType) and value in copies:
                    copy.__globals__[name] = copies[value]
            self._register(copy)
        self.function = copies[function]

    def lower(self, function: Callable, arguments: tuple) -> Any:
        if (function, arguments) not in self._lowered:
            contexts = cpu_target.typing_context, cpu_target.target_context
            self._lowered[function, arguments] = compiler.compile_extra(
                *contexts, function, arguments, None, self._flags, {}, self.library
            )
        return self._lowered[function, arguments]

    def _register(self, helper: Callable) -> None:
        def signature_of(_: Any, arguments: tuple, keywords: dict) -> Any:
            return None if keywords else self.lower(helper, tuple(arguments)).signature

        def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            description = self.lower(helper, signature.args).fndesc
            return context.call_internal(builder, description, signature, values)

        template = type(helper.__name__, (AbstractTemplate,), {"key": helper, "generic": signature_of})
        infer_global(helper, types.Function(template))
        lower_builtin(helper, types.VarArg(types.Any))(call)


def _numba_type(described: Any) -> Any:
    if described in (int, float):
        return types.int64 if described is int else types.float64
    kind, detail = described
    if isinstance(kind, str):
        return types.Array(numba.from_dtype(np.dtype(kind)), detail, "C")
    return types.BaseTuple.from_types([_numba_type(item) for item in detail], None if kind is tuple else kind)


def _unpack(context: Any, builder: Any, type_: Any, words: Iterator[Any]) -> Any:
    """The inverse of `native._flatten`."""
    if isinstance(type_, types.BaseTuple):
        items: Any = type_
        return context.make_tuple(builder, type_, [_unpack(context, builder, item, words) for item in items])
    if not isinstance(type_, types.Array):
        return builder.bitcast(next(words), context.get_value_type(type_))
    array = context.make_array(type_)(context, builder)
    data, shape = builder.inttoptr(next(words), array.data.type), [next(words) for _ in range(type_.ndim)]
    strides = [_WORD(type_.dtype.bitwidth // 8)]
    for length in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], length))
    populate_array(array, data=data, shape=shape, strides=strides, itemsize=strides[-1], meminfo=None)
    return array._getvalue()


@global_compiler_lock
def build(function: Callable, described: Any, reorder_sums: bool) -> tuple[bytes, bool]:
    """The object code, and whether it can run in a process that has not loaded Numba."""
    unit, arguments = _Unit(function, reorder_sums), _numba_type(described)
    body = unit.function

    @intrinsic
    def unpacked(typing_context: Any, pointer: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            words = (builder.load(builder.gep(args[0], [_WORD(at)]), align=1) for at in count())
            return _unpack(context, builder, arguments, words)

        return arguments(pointer), generate

    @intrinsic
    def as_integer(typing_context: Any, result: Any) -> Any:
        return types.int64(
            result
        ), lambda context, builder, _, args: _WORD(0) if result == types.none else args[0]

    def entry(words: Any) -> Any:
        return as_integer(body(*unpacked(words)))

    entry_name = unit.lower(entry, (types.CPointer(types.int64),)).fndesc.llvm_func_name
    # LLVM can then drop the helpers that it has inlined.
    for value in unit.library.get_defined_functions():
        if value.name != entry_name:
            value.linkage = llvm.Linkage.internal
    unit.library.finalize()
    module = llvm.parse_assembly(unit.library.get_llvm_str())
    for value in (*module.functions, *module.global_variables):
        if value.name == entry_name:
            value.name = ENTRY
        elif not value.is_declaration:
            value.linkage = llvm.Linkage.internal
    machine = jit.target_machine(jit.host())
    jit.run_pass(module, machine, "add_global_dead_code_eliminate_pass")
    outside = [f.name for f in module.functions if f.is_declaration and not f.name.startswith("llvm.")]
    return machine.emit_object(module), not any(
        name.startswith(("numba", "NRT", "Py", "__svml")) for name in outside
    )
