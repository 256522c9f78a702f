"""The shop's Celery app, with SQLite for its broker and results."""

import os
from pathlib import Path

from celery import Celery

FOLDER = Path(os.environ["SHOP_FOLDER"])

# Not the filesystem broker: its worker dies when it reads a message that is still being written.
app = Celery("shop", broker=f"sqla+sqlite:///{FOLDER}/queue.db", backend=f"db+sqlite:///{FOLDER}/results.db")


@app.task(name="buy")
def buy(text):
    from shop import agent

    return agent.run(text).text
