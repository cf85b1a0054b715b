"""The lane compiler: a function of one world becomes one machine-code kernel, with one world per vector lane.

In the order in which a function passes through them:

    api        `lane_map`: pytrees, axes and derivatives
    trace      interprets the jaxpr over arrays of scalars, with the help of
                 rules, indexing, linalg, prng   a rule for each primitive
                 functions                       exp, sin and the like, written in simpler primitives
                 loops                           while, scan and cond
                 memory                          tables, which are read from memory and not unrolled
    simplify   the scalar graph, which folds constants and shares equal nodes as it grows
    emit       LLVM IR for one block of worlds, calling the fixed routines of `routines`
    cache      machine code for a processor, kept on disk
    call       the handler through which XLA runs a kernel on every core
    cuda       in its place on a GPU: the entry that gives each world a thread
"""
