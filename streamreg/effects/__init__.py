"""All of fixed effects.

`sum_rows` sums a design's rows and takes its effects out, and `absorb` does the latter for sums
that a state holds. Both give an `Absorbed`, which is all that other code knows of effects.
"""

from streamreg.effects.absorbed import Absorbed, absorb
from streamreg.effects.gathering import Summed, sum_rows
from streamreg.effects.sums import empty_moments
