"""CSV files: `_sheet` finds the cells, `_columns` encodes them, `_table` makes the examples."""

from ._table import load_table, load_text
