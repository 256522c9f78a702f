"""Whether a real model still knows what the user said first, once that has been dropped or summarised.

python benchmarks/recall.py http://127.0.0.1:8080/v1     # llama-server, with SmolLM3

The limit is tiny, so that a slow model can be tried: each conversation is cut once, just before the question.
"""

import sys

from agent_core import Agent, Context, Message, Model, Summary, TokenWindow

FACTS = [
    ("I am allergic to peanuts.", "What am I allergic to?", "peanut"),
    ("My booking number is 48213.", "What is my booking number?", "48213"),
    ("My daughter is called Ilse.", "What is my daughter called?", "ilse"),
]
SMALL_TALK = [
    ("Is Lisbon warm in May?", "Yes, it is usually about 22 degrees, with little rain."),
    ("How do I get into town from the airport?", "The metro takes about twenty minutes."),
    ("Which museum is best?", "Many people like the tile museum, in an old convent."),
]
SETTINGS = {"temperature": 0, "extra_body": {"chat_template_kwargs": {"enable_thinking": False}}}

if __name__ == "__main__":
    model = Model("openai-chat:local", base_url=sys.argv[1], settings=SETTINGS)
    for strategy in (TokenWindow(60), Summary(60)):
        agent, right = Agent(model, instructions="Answer in one short sentence.", compaction=strategy), 0
        for fact, question, answer in FACTS:
            turns = [(f"I am planning a trip. {fact}", "Noted."), *SMALL_TALK]
            context = Context(message for q, a in turns for message in (Message.user(q), Message.assistant(a)))
            text = agent.run(question, context=context).text
            right += answer in text.lower()
            print(f"  {question} {text}", flush=True)
        print(f"{strategy!r}: {right} of {len(FACTS)}", flush=True)
