"""Reading the tables that people really save: a file becomes cells, and cells become a model's columns."""
