"""Running episodes on compiled lakes, and keeping the next lakes ready."""
