"""Reading a source to its end, as a pass does."""

import pickle

from streamreg.sources import Request, Use, open_source


def uses(*names, **others):
    return {**dict.fromkeys(names, Use.VALUE), **others}


def partitions(data, *names, **others):
    return list(open_source(data).partitions(Request(uses(*names, **others))))


def collect(parts):
    columns = {}
    for partition in parts:
        for batch in partition.batches():
            for name, values in batch.data.to_pydict().items():
                columns.setdefault(name, []).extend(values)
    return columns


def read(data, *names, **others):
    """The columns as lists. Partitions go through pickle, as they do to a remote worker."""
    source, named = open_source(data), uses(*names, **others)
    source.schema(named)
    columns = collect(pickle.loads(pickle.dumps(p)) for p in source.partitions(Request(named)))
    assert list(columns) in ([], list(named))
    return columns


def schema(data, *names, **others):
    return open_source(data).schema(uses(*names, **others))


def count_rows(parts):
    return sum(batch.data.num_rows for partition in parts for batch in partition.batches())
