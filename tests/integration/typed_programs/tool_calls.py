"""A direct call of a tool is checked, and tools can still be mixed."""

from agent_tools import Tool, Toolbox, tool


@tool
def stock(item: str) -> int:
    return 1


@tool(idempotent=True)
async def wait(*, seconds: float) -> None: ...


class Shop:
    @tool
    def sell(self, count: int) -> None: ...


def names(tools: list[Tool]) -> list[str]:
    return [each.name for each in tools]


stock("rope")
stock(5)  # wrong
print(stock.nmae)  # wrong
wait(seconds=1)
wait(minutes=1)  # wrong
Shop().sell(1)
Shop().sell("one")  # wrong

any_tool: Tool = stock
any_tool(1, 2)
growing: list[Tool] = [stock]
growing.append(wait)
mixed: list[Tool] = [stock, wait, Shop().sell]
names(growing + mixed)
Toolbox([stock, wait, Shop().sell])
chosen: Tool = stock
chosen = wait
tool(names if mixed else print)
