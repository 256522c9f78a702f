"""Reads an invoice into typed data, and checks its sums. It needs only core.

    python examples/extract_invoice.py invoice.pdf --model anthropic:claude-sonnet-5-5

The invoice may be text, a PDF or an image.
"""

import argparse
import sys
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from agent_core import Agent, AgentError, Media


@dataclass
class Line:
    description: str
    amount: Decimal


@dataclass
class Invoice:
    number: str
    seller: str
    issued: date
    currency: str
    lines: list[Line]
    tax: Decimal
    total: Decimal

    def __post_init__(self) -> None:
        # The model is shown this error and asked again, so a misread figure does not reach the books.
        if (computed := sum(line.amount for line in self.lines) + self.tax) != self.total:
            raise ValueError(f"the lines and the tax add up to {computed}, but the total is {self.total}")


def extract(path: str, model: str) -> Invoice:
    agent = Agent(model, output=Invoice, instructions="Copy the invoice's figures. Never change one to make sums fit.")
    return agent.run(Media.from_path(path)).output


def main() -> None:
    parser = argparse.ArgumentParser(description="Reads an invoice into typed data.")
    parser.add_argument("file")
    parser.add_argument("--model", default="anthropic:claude-sonnet-5-5")
    options = parser.parse_args()
    try:
        invoice = extract(options.file, options.model)
    except AgentError as error:
        sys.exit(f"Error: {error}")
    print(f"Invoice {invoice.number!r} from {invoice.seller!r}, {invoice.issued}")
    for line in [*invoice.lines, Line("Tax", invoice.tax), Line(f"Total in {invoice.currency}", invoice.total)]:
        print(f"{line.amount:>12,.2f}  {line.description!r}")


if __name__ == "__main__":
    main()
