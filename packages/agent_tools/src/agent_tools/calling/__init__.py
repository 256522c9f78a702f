"""How a model is told about tools, and how its calls are read.

``method`` chooses the way for each attempt: ``native`` uses the provider's tool API, and ``prompted`` puts the tools or
their results in the text. ``replies`` reads the calls in what comes back, with ``text`` for those written as text.
"""
