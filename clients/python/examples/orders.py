"""A function tool, a streamed answer and a sandbox command. Set ANTHROPIC_API_KEY, and run it."""

from outboard import Outboard, tool


@tool
def look_up_order(id: int) -> str:
    """Finds where an order is."""
    return f"Order {id} left the depot today."


with Outboard() as outboard:
    session = outboard.session(model="anthropic/claude-sonnet-5-6", tools=["shell", look_up_order])
    for text in session.stream("Where is order 17?").text():
        print(text, end="", flush=True)
    print()

    with outboard.sandbox() as box:
        print(box.exec("uname -s").stdout, end="")
