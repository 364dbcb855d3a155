"""Write SST-2 or WikiText-2 as a pickle of a model's int64 inputs.

python models/text_data.py sst2 ../shared/data/text/sst2_train.tsv -o calib.pickle
python models/text_data.py sst2 ../shared/data/text/sst2_dev.tsv -o dev.pickle --all --labels
python models/text_data.py wikitext ../shared/data/text/wikitext2_valid.txt -o calib.pickle
"""

import argparse
import csv
import pickle
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from transformers import AutoConfig, AutoTokenizer

Data = dict[str, NDArray[np.int64]]

CALIBRATION_COUNT = 128
SST2_TOKENIZER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SST2_LENGTH = 64
WIKITEXT_TOKENIZER = "distilbert/distilgpt2"
WIKITEXT_LENGTH = 128


def sst2(
    table: Path,
    count: int | None = CALIBRATION_COUNT,
    *,
    labels: bool = False,
    tokenizer: str = SST2_TOKENIZER,
) -> Data:
    """Return the first `count` sentences, or all for None, padded or cut to 64 tokens."""
    with table.open(newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    if not rows or not {"text", "label"} <= rows[0].keys():
        raise ValueError(f"{table} is not a tab-separated table with the columns text and label.")
    rows = rows[: _checked(count, len(rows), table)]
    # DistilBERT shares BERT's tokenizer, but takes no token types.
    has_types = getattr(AutoConfig.from_pretrained(tokenizer), "type_vocab_size", 0) > 1
    encoded = AutoTokenizer.from_pretrained(tokenizer)(
        [row["text"] for row in rows],
        padding="max_length",
        truncation=True,
        max_length=SST2_LENGTH,
        return_token_type_ids=has_types,
    )
    data = {name: np.array(values, np.int64) for name, values in encoded.items()}
    if labels:
        data["label"] = np.array([int(row["label"]) for row in rows], np.int64)
    return data


def wikitext(
    text: Path, count: int | None = CALIBRATION_COUNT, *, tokenizer: str = WIKITEXT_TOKENIZER
) -> Data:
    """Return the first `count` windows of 128 tokens, or all for None. They do not overlap."""
    encode = AutoTokenizer.from_pretrained(tokenizer)
    tokens = encode(text.read_text(encoding="utf-8"), verbose=False)["input_ids"]
    windows = _checked(count, len(tokens) // WIKITEXT_LENGTH, text)
    ids = np.array(tokens[: windows * WIKITEXT_LENGTH], np.int64).reshape(windows, WIKITEXT_LENGTH)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def _checked(count: int | None, available: int, path: Path) -> int:
    count = available if count is None else count
    if not 0 < count <= available:
        raise ValueError(f"{path} holds {available} samples, so it cannot give {count}.")
    return count


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("kind", choices=["sst2", "wikitext"])
    parser.add_argument("file", type=Path)
    parser.add_argument("-o", "--output", type=Path, default=Path("calib.pickle"))
    parser.add_argument("--count", type=int, default=CALIBRATION_COUNT, help="default: %(default)s")
    parser.add_argument("--all", dest="count", action="store_const", const=None, help="all samples")
    parser.add_argument("--labels", action="store_true", help="add the array `label` (sst2)")
    parser.add_argument("--tokenizer", help="a model's hub id or folder; default: the reference's")
    options = parser.parse_args()
    if options.labels and options.kind == "wikitext":
        parser.error("WikiText has no labels: each token is the label of the one before it.")
    try:
        if options.kind == "sst2":
            tokenizer = options.tokenizer or SST2_TOKENIZER
            data = sst2(options.file, options.count, labels=options.labels, tokenizer=tokenizer)
        else:
            tokenizer = options.tokenizer or WIKITEXT_TOKENIZER
            data = wikitext(options.file, options.count, tokenizer=tokenizer)
        options.output.write_bytes(pickle.dumps(data))
    except (OSError, ValueError) as error:
        parser.error(str(error))
    print(f"Wrote {options.output}: {', '.join(data)}, int64 {list(data['input_ids'].shape)}")


if __name__ == "__main__":
    main()
