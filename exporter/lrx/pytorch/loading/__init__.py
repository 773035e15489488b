"""From a file, a folder or a name to a module that is ready to export."""
