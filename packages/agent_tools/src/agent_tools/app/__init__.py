"""The command line, the chat server and its page, and the MCP server."""
