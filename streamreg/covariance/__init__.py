"""The kinds of standard errors, one to a file, and the pass that serves them all."""

from streamreg.covariance.base import Classical, Covariance, Sandwich, square_root
from streamreg.covariance.cluster import Cluster
from streamreg.covariance.cluster_blocks import ClusterBlocks, Flips
from streamreg.covariance.driscoll_kraay import DriscollKraay
from streamreg.covariance.heteroscedastic import Heteroscedastic
from streamreg.covariance.newey_west import NeweyWest
from streamreg.covariance.revisit import Revisit, is_known
from streamreg.covariance.scores import LevelScores, MissingIds, estimate
from streamreg.covariance.spellings import Clusters, Vcov, cluster_of, covariance_of
