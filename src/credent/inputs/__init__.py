"""What users pass to a model: `columns` checks arrays and tables, and `labels` makes axes of them."""
