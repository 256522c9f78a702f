"""Files as people save them: ``reader`` turns one into text, and ``shelf`` searches a folder of them."""
