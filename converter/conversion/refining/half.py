"""Where 16-bit floats between the layers break the model, those nodes go back to float32."""

import math

from onnxq.conversion.candidate import Candidate, Scorers
from onnxq.conversion.planning.half_precision import half_kernels
from onnxq.data.split import HELD_OUT_SAMPLES, count_of
from onnxq.passes.core.graph import nodes_by_name

# A model with float16 nodes that is below this may overflow where planning did not see it.
_SOUND_FP16_DB, _SOUND_QUANTIZED_DB = 40.0, 18.0
_WORTHWHILE_DB = 3.0
_REASON = "only layers are narrow, since the whole graph proved inaccurate"


def retreat_from_half(own: Candidate, scorers: Scorers) -> Candidate:
    if not set(own.plan.half_nodes) - set(own.plan.layers):
        return own
    sound_db = _SOUND_FP16_DB if own.scheme.is_cast else _SOUND_QUANTIZED_DB
    floor_db = sound_db if own.plan.half_type == "fp16" else -math.inf
    samples, judges = scorers.samples, [scorers.held_out]
    # A fault may show in few samples. This is a decision, so calibration's may help.
    if samples.verified_on == "held-out" and count_of(samples.verification) < HELD_OUT_SAMPLES:
        judges.append(scorers.held_out.on(samples.calibration.spread(HELD_OUT_SAMPLES)))
    scores = [own.score(judge, floor_db) for judge in judges]
    reached = min(score.least_db for score in scores)
    if not scores[0].non_finite and reached >= floor_db:
        return own
    kernels = half_kernels(own.draft.model, own.plan, own.scheme)
    between = nodes_by_name(own.draft.model).keys() - kernels - own.plan.blocklist.keys()
    cautious = own.revised(lambda plan: plan.blocklist.update(dict.fromkeys(between, _REASON)))
    gain_db = min(cautious.score(judge).least_db for judge in judges) - reached
    return cautious if gain_db > _WORTHWHILE_DB else own
