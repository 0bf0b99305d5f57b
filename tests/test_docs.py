"""The examples run as written."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_python_in_the_readme_and_docs(tmp_path, monkeypatch):
    """Later pages build on the README's names."""
    monkeypatch.chdir(tmp_path)
    names = {}
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))):
        for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
            exec(compile(block, page.name, "exec"), names)
    assert names["fit"].converged
