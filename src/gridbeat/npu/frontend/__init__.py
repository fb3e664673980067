"""The first stage: a model file becomes a `Network` of nodes, and each node the actions that it asks of the chip."""
