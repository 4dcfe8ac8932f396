"""The model compiler: equations become a graph, and the graph becomes machine code."""
