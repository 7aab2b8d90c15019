"""Child processes, files, the cache, archives, limits and progress."""
