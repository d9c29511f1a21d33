"""Running a pass over partitions: on threads or an executor, with progress and checkpoints."""
