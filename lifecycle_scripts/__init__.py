"""What runs on the nodes: Python 3.10 and its standard library, and nothing else of this project."""
