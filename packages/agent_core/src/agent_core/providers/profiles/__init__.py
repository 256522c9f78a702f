"""What a model takes (``profile``), and how a refusal corrects that (``mending``, by the table in ``remedies``)."""
