"""``agent-core inspect``: what happened in stored conversations, for operators.

It reads every owner's conversations and changes none. It needs no agent, and the chat app has no route to it.
"""
