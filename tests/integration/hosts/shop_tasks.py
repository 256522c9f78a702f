"""The shop's Celery app, with a folder for its broker and results."""

import os
from pathlib import Path

from celery import Celery

FOLDER = Path(os.environ["SHOP_FOLDER"])
QUEUE = {name: str(FOLDER / "queue") for name in ("data_folder_in", "data_folder_out", "control_folder")}

app = Celery("shop", broker="filesystem://", backend=(FOLDER / "results").as_uri())
app.conf.broker_transport_options = QUEUE | {"polling_interval": 0.05}


@app.task(name="buy")
def buy(text):
    from shop import agent

    return agent.run(text).text
