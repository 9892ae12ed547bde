"""Turns a graph into machine code. Start at `program.py`.

What runs when: `schedule` fuses the graph into loops, `layout` and `packing` arrange their data, and `memory`
    places everything else.
The code: `writer` emits the steps, through `vector_loop`, `body`, `log_sums`, `operations` and the `vector_*`
    maths, or through `calls` to a kernel. `ir` and `lanes` write LLVM's text, and `jit` compiles it.
`mapping` runs a graph over many rows, compiled only if that pays.
Large loops on several threads: `pieces`, `cut_loop`, `board`, `team`. On a GPU: `gpu`.
Fixed kernels for any package: the `native*` modules. Its own are `array_kernels` and `lu_kernels`.
"""
