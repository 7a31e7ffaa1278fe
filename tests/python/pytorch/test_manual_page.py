"""The examples in docs/pytorch.md."""

import re

import pytest
from helpers import ROOT

import tenon.pytorch

BLOCKS = re.findall(r"```python\n(.*?)```", (ROOT / "docs/pytorch.md").read_text(), re.DOTALL)


@pytest.mark.parametrize("nth", range(len(BLOCKS)))
def test_an_example_runs(nth, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {"tenon": tenon}
    try:
        exec(BLOCKS[nth], names)
    except OSError as error:
        if "from_pretrained" not in BLOCKS[nth] or "model" in names:
            raise
        pytest.skip(f"the model cannot be downloaded: {error}")
    assert names["y"].shape == (2, 4) if "y" in names else "Paris" in capsys.readouterr().out
