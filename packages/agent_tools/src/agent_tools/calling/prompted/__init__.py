"""Calling for models whose server cannot show them tools, calls or results, so that the text must.

Each way is a function that gives the next ``Round`` of a step: ``rounds.plain``, ``guidance.next_round`` and
``small_models.next_round``.
"""
