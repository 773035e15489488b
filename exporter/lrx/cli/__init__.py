"""Options, tables, JSON and HTML. The only place that prints."""
