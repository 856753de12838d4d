"""The Python blocks of each page run, in order, as one program."""

import re

import pytest
from support import ECHO, PROJECT, ROOT, call

PAGES = [PROJECT / "README.md", ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PROGRAMS = {
    str(page.relative_to(ROOT)): "\n".join(blocks)
    for page in PAGES
    if (blocks := re.findall(r"^```python\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL))
}
PRINTED = {
    "clients/python/README.md": ["Order 17 left", "Python 3"],
    "docs/python.md": ["Linux", "Order 17 left", "Running exec", "cleaned", "hi\n", "1\n2\n3\n", " 200\n", "not_found"],
}


@pytest.mark.parametrize("page", PROGRAMS)
def test_the_examples_run(page, model, capsys):
    model.on("Which kernel", call("exec", command="uname"), ECHO)
    model.on("order 17", call("look_up_order", id=17), ECHO)
    model.on("Run the tests", call("exec", command="echo passed"), ECHO)
    model.on("Clean up", call("exec", command="echo cleaned"), ECHO)
    exec(compile(PROGRAMS[page], page, "exec"), {})
    printed = capsys.readouterr().out
    assert printed and [words for words in PRINTED.get(page, []) if words not in printed] == []
