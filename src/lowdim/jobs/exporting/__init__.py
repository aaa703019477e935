"""Fitted models as plain torch modules, and in the formats of other libraries."""
