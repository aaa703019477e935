"""Writing a table back: its observed values unchanged, with imputed values and result columns added."""
