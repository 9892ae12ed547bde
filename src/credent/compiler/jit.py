"""Turns LLVM assembly into machine code for this processor."""

import os
import threading
from dataclasses import dataclass
from functools import cache, lru_cache

import llvmlite.binding as llvm

_lock = threading.Lock()


@dataclass(frozen=True)
class Processor:
    name: str
    features: str
    # How many float64 numbers one vector register holds.
    width: int


@cache
def host(without: tuple[str, ...] | None = None) -> Processor:
    """This processor, less the features that start with any of `without`.

    The default comes from CREDENT_DISABLE_FEATURES, a list such as "avx512" or "avx,fma".
    """
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    if without is None:
        without = tuple(filter(None, os.environ.get("CREDENT_DISABLE_FEATURES", "").split(",")))
    features = llvm.get_host_cpu_features()
    for feature in features:
        features[feature] = features[feature] and not feature.startswith(without)
    width = 8 if features.get("avx512f") else 4 if features.get("avx2") else 2
    # Features that are off go last, so that nothing turns them on again by implication.
    ordered = sorted(features, key=lambda feature: not features[feature])
    flags = ",".join(("+" if features[feature] else "-") + feature for feature in ordered)
    return Processor(llvm.get_host_cpu_name(), flags, width)


def prepare(text: str, machine: llvm.TargetMachine) -> llvm.ModuleRef:
    """Parse a module and put its loop variables in registers.

    The graph was simplified already, so LLVM's other passes would cost time and find nothing.
    """
    # A context of its own is freed with the module; the global one only grows.
    module = llvm.parse_assembly(text, llvm.create_context())
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    run_pass(module, machine, "add_sroa_pass")
    return module


def run_pass(module: llvm.ModuleRef, machine: llvm.TargetMachine, adder: str) -> None:
    passes = llvm.create_new_module_pass_manager()
    getattr(passes, adder)()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))


def target_machine(processor: Processor, optimise: bool = True) -> llvm.TargetMachine:
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(
        cpu=processor.name, features=processor.features, opt=2 * optimise, jit=True
    )


def _engine(
    text: str, processor: Processor, optimise: bool, code: bytes | None = None
) -> llvm.ExecutionEngine:
    with _lock:
        machine = target_machine(processor, optimise)
        engine = llvm.create_mcjit_compiler(prepare(text, machine), machine)
        if code is not None:
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        return engine


@lru_cache(maxsize=64)
def load(text: str, processor: Processor, optimise: bool = True) -> llvm.ExecutionEngine:
    """Compile a module. Its code lives as long as the result is held."""
    return _engine(text, processor, optimise)


def load_object(code: bytes) -> llvm.ExecutionEngine:
    return _engine("", host(), True, code)
