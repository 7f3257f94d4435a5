"""Reading a table's file into a sheet of text cells, as people and their programs really save them."""
