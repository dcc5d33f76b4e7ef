"""`train` and `load`: the commands' work as functions, for a program or a notebook."""
