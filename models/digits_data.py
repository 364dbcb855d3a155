"""Write scikit-learn's digits as uint8 [N,1,8,8], for the demo model.

python models/digits_data.py FOLDER

FOLDER gains calib.pickle (training images) and test.npz (held-out images, with `label`).
"""

import argparse
import pickle
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits

Data = dict[str, NDArray[np.integer]]

CALIBRATION_COUNT = 256
TEST_COUNT = 500
_DARKEST_INK = 16


def digits() -> tuple[Data, Data]:
    """Return the training images and the held-out ones, each as `input` and `label`."""
    source = load_digits()
    images = np.rint(source.images[:, None] * 255 / _DARKEST_INK).astype(np.uint8)
    labels = source.target.astype(np.int64)
    # RandomState's stream is frozen, so no NumPy release moves a trained image into the test.
    order = np.random.RandomState(0).permutation(len(images))
    train, test = (
        {"input": images[rows], "label": labels[rows]}
        for rows in (order[TEST_COUNT:], order[:TEST_COUNT])
    )
    return train, test


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    folder = parser.parse_args().folder
    train, test = digits()
    calibration_file, test_file = folder / "calib.pickle", folder / "test.npz"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        calibration_file.write_bytes(pickle.dumps({"input": train["input"][:CALIBRATION_COUNT]}))
        np.savez(test_file, input=test["input"], label=test["label"])
    except OSError as error:
        parser.error(str(error))
    print(f"Wrote {calibration_file} ({CALIBRATION_COUNT} images) and {test_file} ({TEST_COUNT})")


if __name__ == "__main__":
    main()
