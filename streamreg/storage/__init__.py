"""Files that streamreg writes for itself: atomically, in its own format, or as scratch."""

from streamreg.storage.archive import (
    Saved,
    archive_bytes,
    are,
    checked,
    interpreting,
    is_count,
    name_of,
    read_archive,
    require,
    write_archive,
)
from streamreg.storage.atomic import (
    PathLike,
    exists,
    local_path,
    location,
    remove_leftovers,
    replacing,
)
from streamreg.storage.objects import is_object, replacing_object
from streamreg.storage.savable import Savable
from streamreg.storage.scratch import Buckets, ScratchFile, bucket_count
