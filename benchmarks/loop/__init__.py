"""The parts of the overhead benchmark."""
