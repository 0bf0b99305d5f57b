"""The examples run as written."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def test_the_python_in_the_readme_and_docs(tmp_path, monkeypatch):
    """Later pages build on the README's names."""
    monkeypatch.chdir(tmp_path)
    names = {}
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))):
        for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
            exec(compile(block, page.name, "exec"), names)
    assert names["fit"].converged


@pytest.mark.parametrize("example", sorted((ROOT / "models").glob("*.py")), ids=lambda path: path.name)
def test_worked_models(example, capsys):
    runpy.run_path(str(example), run_name="__main__")
    assert "rate" in capsys.readouterr().out
