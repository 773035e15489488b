"""One function per command, composing the other packages."""
