"""An invoice pipeline that survives restarts: extract, validate, review by a signed link, wait for payment, post.

pip install ".[chat]" itsdangerous python-multipart
export ANTHROPIC_API_KEY=... PIPELINE_SECRET=... OFFICE_URL=https://office.example PUBLIC_URL=http://localhost:8000
uvicorn examples.invoice_pipeline:app
curl -X PUT localhost:8000/invoices/7 -H "Authorization: Bearer $PIPELINE_SECRET" --data-binary @invoice.txt

The office's service sends mail at /mail and keeps the books at /ledger, and the bank calls /invoices/ID/payment.
"""

import asyncio
import hmac
import os
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from html import escape

import httpx
from itsdangerous import BadData, URLSafeTimedSerializer
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route

from agent_core import Agent
from agent_tools import Conversations, ToolContext, calls, tool, workflow

SECRET, OFFICE, PUBLIC = (os.environ[name] for name in ("PIPELINE_SECRET", "OFFICE_URL", "PUBLIC_URL"))
REVIEW_TIME = timedelta(days=7)
links = URLSafeTimedSerializer(SECRET, salt="review")


@dataclass
class Invoice:
    seller: str
    amounts: list[Decimal]
    total: Decimal


extractor = Agent("anthropic:claude-sonnet-5-5", name="extractor", output=Invoice, instructions="Read the invoice.")


async def tell_office(path: str, body: dict, context: ToolContext) -> None:
    """The office ignores a key that it has seen, so these steps may run again after a crash."""
    async with httpx.AsyncClient(headers={"Idempotency-Key": context.idempotency_key}) as client:
        (await client.post(OFFICE + path, json=body)).raise_for_status()


@tool(idempotent=True)
async def ask_for_review(invoice: Invoice, context: ToolContext) -> None:
    link = f"{PUBLIC}/review/{links.dumps([context.run.conversation_id, invoice.seller, str(invoice.total)])}"
    await tell_office("/mail", {"subject": f"Pay {invoice.total} to {invoice.seller}?", "link": link}, context)


@tool(idempotent=True)
async def post(invoice: Invoice, reference: str, context: ToolContext) -> None:
    await tell_office("/ledger", {"seller": invoice.seller, "total": str(invoice.total), "ref": reference}, context)


@workflow
async def intake(text: str, context: ToolContext) -> str:
    invoice = await context.call(extractor, text)
    if sum(invoice.amounts) != invoice.total:
        return "invalid"
    await context.call(ask_for_review, {"invoice": invoice})
    try:
        if not await context.wait_for("reviewed", timeout=REVIEW_TIME):
            return "rejected"
        reference = await context.wait_for("paid", timeout=timedelta(days=30))
    except TimeoutError:
        return "expired"
    await context.call(post, {"invoice": invoice, "reference": reference})
    return "posted"


store = Conversations(intake, "sqlite:///invoices.db")


async def job_of(request):
    if not hmac.compare_digest(request.headers.get("authorization", "").encode(), f"Bearer {SECRET}".encode()):
        raise HTTPException(401)
    return await asyncio.to_thread(store.open, request.path_params["id"])


async def invoice(request):
    job = await job_of(request)
    if request.method == "PUT":  # The key makes a second upload harmless.
        await asyncio.to_thread(job.enqueue, (await request.body()).decode(), key="invoice")
    status, steps = await asyncio.to_thread(lambda: (job.status, calls(job.context)))
    return JSONResponse({"status": status, "outcome": steps[0].result if steps else None})


async def payment(request):
    job, reference = await job_of(request), (await request.json())["reference"]
    await asyncio.to_thread(job.signal, "paid", reference, key=reference)
    return Response(status_code=202)


async def review(request):
    """Opening the link decides nothing, since mail scanners open links too."""
    try:
        id, seller, total = links.loads(request.path_params["token"], max_age=REVIEW_TIME.total_seconds())
    except BadData:
        raise HTTPException(403, "This link is not valid, or has expired.") from None
    if request.method != "POST":
        buttons = '<button name="answer" value="yes">Pay</button> <button name="answer" value="no">Reject</button>'
        return HTMLResponse(f'<form method="post"><p>Pay {escape(total)} to {escape(seller)}?</p>{buttons}</form>')
    approved = (await request.form()).get("answer") == "yes"
    await asyncio.to_thread(lambda: store.get(id).signal("reviewed", approved, key="review"))
    return HTMLResponse("Thank you. The first answer counts.")


routes = [
    Route("/invoices/{id}", invoice, methods=["GET", "PUT"]),
    Route("/invoices/{id}/payment", payment, methods=["POST"]),
    Route("/review/{token}", review, methods=["GET", "POST"]),
]
app = Starlette(routes=routes, lifespan=store.lifespan)
