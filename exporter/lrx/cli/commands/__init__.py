"""Each command's help and options, in the order that `lrx --help` lists them."""

from lrx.cli.commands import bench, bundle, check, export, inspect, record, rewrite, sample, sweep

COMMANDS = [module.COMMAND for module in (export, inspect, rewrite, check, sweep, bench, record, sample, bundle)]
