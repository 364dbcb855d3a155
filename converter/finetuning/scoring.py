"""Scoring the start and the trained model as they will be saved, in ONNX Runtime."""

import math

from onnxq.analysis.scoring import Scorer
from onnxq.conversion.pipeline import Candidate
from onnxq.conversion.verification.verify import LABEL
from onnxq.finetuning.network.fake_quant import as_tensor
from onnxq.finetuning.result import Score
from onnxq.finetuning.training.objective import Figures
from onnxq.finetuning.training.trainer import Setup


def score_of(candidate: Candidate, setup: Setup, scorer: Scorer) -> Score:
    session, device = scorer.open(candidate.quantized.model, LABEL), setup.ranks.device
    totals = []
    for item in setup.held_out:
        outputs = [
            [as_tensor(part, device) for part in x] if isinstance(x, list) else as_tensor(x, device)
            for x in session.run(item.feed)
        ]
        [run] = setup.stacker.runs([item])
        totals.append(setup.objective.totals(run, outputs))
    figures, errors = Figures.of(sum(totals)), candidate.score
    loss = figures.loss if math.isfinite(figures.loss) and not errors.non_finite else None
    return Score(loss, errors.sqnr_db, figures.top1, figures.top5)


def is_better(trained: Score, start: Score, objective: str) -> bool:
    """The loss must fall, and the figure that users go by must not."""
    if trained.loss is None or (start.loss is not None and trained.loss >= start.loss):
        return False
    if objective == "cross_entropy":
        return (trained.top1 or 0) >= (start.top1 or 0)
    before, after = (math.inf if x.sqnr_db is None else x.sqnr_db for x in (start, trained))
    return after >= before
