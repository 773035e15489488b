"""Boxes, each with a class and a score."""

from lrx.tasks.base import TaskDefinition


class Detection(TaskDefinition):
    takes_labels = False


DEFINITION = Detection()
