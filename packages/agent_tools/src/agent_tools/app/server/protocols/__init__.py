"""The streams that the server speaks: AG-UI, the Vercel AI SDK's, OpenAI's, and the page's own."""
