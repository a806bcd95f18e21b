"""Container images as squashfs files on the shared file system."""
