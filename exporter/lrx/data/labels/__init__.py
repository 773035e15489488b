"""Class lists, and labels in the form that each task's metrics take."""
