"""All of fixed effects.

`sum_rows` reads the data, and gives the moments with their `Absorbed`: what is left of them without
the effects. `absorb` needs no data, and serves moments with at most one effect, as a state's are.
`sharing.sum_many` does for many designs at once what `sum_rows` does for one.
"""

from streamreg.effects.absorbed import Absorbed, absorb
from streamreg.effects.gathering import sum_rows
from streamreg.effects.sums import EffectMoments, empty_moments
