"""Reading table files as people really save them. Start at `files.py`.

Readers: `delimited`, with `bulk` for large files; `workbooks`; `parquet`. `layout` finds the table in a grid.
`cells` decides what a `column` of text holds, with `numbers` and `dates`.
"""

from credent.tables.files import read_table

__all__ = ["read_table"]
