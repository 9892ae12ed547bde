"""`post.update`. Start at `update.py`.

`batch` sorts the arguments, `growth` finds the axes that lengthen, and `joining` adds the new data.
Without a refit: `exact_update`, where rows are `separable`; and `sequence_update`, on `windows` of times.
"""
