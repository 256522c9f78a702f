"""Defining a tool: its signature and arguments, and the groups and toolbox that hold it."""
