from credent.contraction.elimination import Factor, cliques_of, contract, posteriors  # noqa: F401
