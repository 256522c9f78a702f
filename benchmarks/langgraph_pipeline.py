"""The control flow of examples/invoice_pipeline.py in LangGraph's two styles, to compare their lengths. It runs both.

The steps are stand-ins. The timeouts and the payment that comes early are left out: an interrupt has neither.
"""

import sqlite3
from typing import TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, interrupt

saver = SqliteSaver(sqlite3.connect(":memory:", check_same_thread=False))


def extract(text):
    return {"amounts": [1, 2], "total": 3}


def ask_for_review(invoice): ...


def post(invoice, reference): ...


def as_graph():
    class State(TypedDict, total=False):
        text: str
        invoice: dict
        reference: str
        outcome: str

    def validate(state):
        return {"outcome": "" if sum(state["invoice"]["amounts"]) == state["invoice"]["total"] else "invalid"}

    graph = StateGraph(State)
    graph.add_node("extract", lambda state: {"invoice": extract(state["text"])})
    graph.add_node("validate", validate)
    graph.add_node("ask", lambda state: ask_for_review(state["invoice"]))
    graph.add_node("review", lambda state: {"outcome": "" if interrupt("reviewed") else "rejected"})
    graph.add_node("payment", lambda state: {"reference": interrupt("paid")})
    graph.add_node("post", lambda state: post(state["invoice"], state["reference"]) or {"outcome": "posted"})
    for edge in ((START, "extract"), ("extract", "validate"), ("ask", "review"), ("payment", "post")):
        graph.add_edge(*edge)
    graph.add_conditional_edges("validate", lambda state: END if state["outcome"] else "ask")
    graph.add_conditional_edges("review", lambda state: END if state["outcome"] else "payment")
    return graph.compile(checkpointer=saver)


@entrypoint(checkpointer=saver)
def as_function(given):
    invoice = task(extract)(given["text"]).result()
    if sum(invoice["amounts"]) != invoice["total"]:
        return {"outcome": "invalid"}
    task(ask_for_review)(invoice).result()
    if not interrupt("reviewed"):
        return {"outcome": "rejected"}
    reference = interrupt("paid")
    task(post)(invoice, reference).result()
    return {"outcome": "posted"}


if __name__ == "__main__":
    for name, pipeline in (("graph", as_graph()), ("function", as_function)):
        for given in ({"text": "An invoice"}, Command(resume=True), Command(resume="R1")):
            result = pipeline.invoke(given, {"configurable": {"thread_id": name}})
        print(name, result["outcome"])
