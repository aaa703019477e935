"""The one trainer, its plan and optimiser, and the tasks that it drives."""
