"""Shows that Reins learns: the runs of docs/learning.md.

    python -m bench.learning list                     The suite's recipes, and where each has passed
    python -m bench.learning run                      Trains those that this machine has the GPUs for, and checks them
    python -m bench.learning compare                  Trains one recipe in Reins and in TRL, with several seeds
    python -m bench.learning plot FILE.svg RUNS...    Draws rewards against steps and against time
    python -m bench.learning gain BEFORE AFTER        Splits a gain in accuracy into answer format and the rest

Run it from the repository's root, with the packages of scripts/requirements-test.txt.
"""
