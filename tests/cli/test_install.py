import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from fixtures.digits import DIGITS

ROOT = Path(__file__).parents[2]


def test_the_wheel_holds_every_module_and_works_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in ("converter", "passes"):
        shutil.copytree(ROOT / folder, source / folder)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    build = [sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, source]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    assert len(list(site.rglob("*.py"))) == len(
        [path for folder in ("converter", "passes") for path in (source / folder).rglob("*.py")]
    )
    script = (
        f"import onnxq; onnxq.convert({str(DIGITS)!r}, precision='fp16'); print(onnxq.__file__)"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=site, capture_output=True, text=True)
    assert done.stdout.startswith(str(site)), done.stderr
