"""Each example runs and reaches the quality that it should, and so does the code in the docs."""

import gzip
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"

pytestmark = pytest.mark.external


@pytest.fixture(autouse=True)
def _no_display(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "Agg")


def run(name, *arguments):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"](*arguments)


def assert_drawn(picture):
    from matplotlib.image import imread

    assert imread(picture)[..., :3].std() > 0.1


def write_idx(path, array):
    header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    path.write_bytes(gzip.compress(header + array.astype(np.uint8).tobytes()))


def test_digits(capsys):
    assert run("digits") >= 0.95
    assert "accuracy 9" in capsys.readouterr().out


def test_course_exercise(tmp_path):
    history = run("course_exercise", tmp_path / "boundary.png")
    losses = [history.loss[update] for update in (0, 1000, 2000, 5000)]
    assert losses == pytest.approx([0.693048, 0.288083, 0.254385, 0.222644], abs=1e-6)
    assert_drawn(tmp_path / "boundary.png")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_fashion_mnist_on_files_of_its_format(dtype, tmp_path, rng):
    for part, count in (("train", 500), ("t10k", 50)):
        labels, images = rng.integers(0, 10, count), rng.integers(0, 32, (count, 28, 28))
        images[range(count), labels] = 255  # the class is which row is bright
        write_idx(tmp_path / f"{part}-images-idx3-ubyte.gz", images)
        write_idx(tmp_path / f"{part}-labels-idx1-ubyte.gz", labels)
    assert run("fashion_mnist", [str(tmp_path), "--dtype", dtype]) == 1


def test_fashion_mnist_names_a_missing_file(tmp_path, capsys):
    with pytest.raises(SystemExit):
        run("fashion_mnist", [str(tmp_path)])
    assert "train-images-idx3-ubyte.gz" in capsys.readouterr().err


def test_diamonds():
    assert run("diamonds") >= 0.96


def test_credit_default():
    auc, recall = run("credit_default")
    assert auc >= 0.95
    assert recall >= 0.90


def test_image_fit(tmp_path):
    assert run("image_fit", tmp_path / "camera.png") >= 29
    assert_drawn(tmp_path / "camera.png")


def test_surrogate():
    found, truth = run("surrogate")
    assert found == pytest.approx(truth, rel=0.02)


def test_q_learning():
    assert run("q_learning") >= 0.95


def test_pytorch_weights():
    assert max(run("pytorch_weights")) < 1e-6


@pytest.mark.parametrize("page", ["../README", "guide", "notation", "pytorch", "file-format"])
def test_the_code_on_a_page(page, tmp_path, monkeypatch):
    """The pages make their own assertions."""
    text = (EXAMPLES.parent / "docs" / f"{page}.md").read_text(encoding="utf-8")
    code = "".join(re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE))
    assert "assert" in code
    monkeypatch.chdir(tmp_path)
    exec(compile(code, f"{page}.md", "exec"), {})
