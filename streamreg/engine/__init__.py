"""Passes, and the engines that run them over a source."""

from streamreg.engine.base import AnyPass, Engine, Finished, Pass, Work
from streamreg.engine.bulk import Bulk, Held, in_buckets, most_combinations, rows_by_key
from streamreg.engine.checkpoint import Checkpoint
from streamreg.engine.dask import Dask
from streamreg.engine.executors import Futures
from streamreg.engine.replay import cheap_to_reread, sample_of
from streamreg.engine.runner import Runner
from streamreg.engine.spark import Spark
from streamreg.engine.threads import BACKLOG, Threads
from streamreg.engine.together import Together, joint_request

Runner.engines = [Threads, Dask, Spark, Futures]
