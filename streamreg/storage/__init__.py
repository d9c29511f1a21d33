"""Files that streamreg writes for itself: atomically, in its own format, or as scratch."""
