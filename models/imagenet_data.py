"""Write the first images of a `file,label` table as a pickle of uint8 [N,3,224,224].

python models/imagenet_data.py
python models/imagenet_data.py ../shared/data/imagenet/val.csv -o val.pickle --all --labels
"""

import argparse
import csv
import pickle
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

TRAIN_TABLE = Path(__file__).resolve().parents[2] / "shared/data/imagenet/train.csv"
CALIBRATION_COUNT = 128
SIDE = 224


def centre_crop(path: Path, side: int = SIDE) -> NDArray[np.uint8]:
    """Return the middle of an image as [3,side,side], with no resize."""
    with Image.open(path) as image:
        pixels = np.asarray(image.convert("RGB"))
    height, width, _ = pixels.shape
    if min(height, width) < side:
        raise ValueError(f"{path} is {width}×{height}, too small for a crop of {side}.")
    top, left = (height - side) // 2, (width - side) // 2
    return pixels[top : top + side, left : left + side].transpose(2, 0, 1)


def imagenet(
    table: Path, count: int | None = CALIBRATION_COUNT, *, side: int = SIDE, labels: bool = False
) -> dict[str, NDArray[np.integer]]:
    """Return the first `count` images of `table`, or all for None, and maybe their `label`."""
    with table.open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    if not rows or not {"file", "label"} <= rows[0].keys():
        raise ValueError(f"{table} is not a table with the columns file,label.")
    if count is not None and not 0 < count <= len(rows):
        raise ValueError(f"{table} lists {len(rows)} images, so it cannot give {count}.")
    rows = rows[:count]
    images = np.array([centre_crop(table.parent / row["file"], side) for row in rows])
    data: dict[str, NDArray[np.integer]] = {"input": images}
    if labels:
        data["label"] = np.array([int(row["label"]) for row in rows], np.int64)
    return data


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "table",
        type=Path,
        nargs="?",
        default=TRAIN_TABLE,
        help="a CSV file with the columns file,label; default: ../shared/data/imagenet/train.csv",
    )
    parser.add_argument("-o", "--output", type=Path, default=Path("calib.pickle"))
    parser.add_argument("--count", type=int, default=CALIBRATION_COUNT, help="default: %(default)s")
    parser.add_argument("--all", dest="count", action="store_const", const=None, help="every image")
    parser.add_argument("--crop", type=int, default=SIDE, metavar="PX", help="default: %(default)s")
    parser.add_argument("--labels", action="store_true", help="add the array `label`")
    options = parser.parse_args()
    try:
        data = imagenet(options.table, options.count, side=options.crop, labels=options.labels)
        options.output.write_bytes(pickle.dumps(data))
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print(f"Wrote {options.output}: input uint8 {list(data['input'].shape)}")


if __name__ == "__main__":
    main()
