"""The kinds of standard errors, one to a file, and the pass that serves them all."""

from streamreg.covariance.base import Classical, Covariance, Sandwich, square_root
from streamreg.covariance.cluster import Cluster
from streamreg.covariance.driscoll_kraay import DriscollKraay
from streamreg.covariance.heteroscedastic import Heteroscedastic
from streamreg.covariance.newey_west import NeweyWest
from streamreg.covariance.scores import LevelScores, MissingIds, estimate
from streamreg.errors import unknown_name

Vcov = str | Covariance
"""What `vcov=` takes."""

_NAMED = (Classical(), *map(Heteroscedastic, range(4)))


def covariance_of(vcov: Vcov) -> Covariance:
    if isinstance(vcov, Covariance):
        return vcov
    for each in _NAMED:
        if str(vcov).lower() == str(each).lower():
            return each
    known = (*map(str, _NAMED), "sr.Cluster(...)", "sr.NeweyWest(...)", "sr.DriscollKraay(...)")
    raise unknown_name("vcov", str(vcov), known)
