"""The two halves. The thresholds are set on `fit`, and `test` shows whether they hold."""

from harness.verdicts import rings, sound, text, trained, vision
from harness.verdicts.case import Maker

HALVES: dict[str, dict[str, Maker]] = {
    "fit": {
        "friedman": trained.regressor("friedman"),
        "friedman_order": trained.ranker,
        "topics": trained.tagger("topics"),
        "spot_maps": trained.spot_finder("maps"),
        "shapes": trained.shape_segmenter,
        "speech_denoiser": trained.speech_denoiser,
        "minilm": text.embedder(text.MINILM),
        "minilm_capitals": text.capital_tagger(text.MINILM),
        "minilm_reader": text.reader(is_published=False),
        "resnet18": vision.imagenet("timm:resnet18.a1_in1k", (0.05, 0.1, 0.15, 0.3)),
        "yolox_nano": vision.yolox,
        "detr": vision.detr,
        "ring_boxes": rings.detector(0),
        "piper_ljspeech": sound.voice("ljspeech"),
        "whisper": sound.recognizer("openai/whisper-tiny", (0.03, 0.1, 0.2), has_cache=True),
        "distilgpt2": text.language_model("distilbert/distilgpt2", has_cache=False),
    },
    "test": {
        "denoiser": trained.regressor("denoiser"),
        "digit_tags": trained.tagger("digits"),
        "wide_spot_maps": trained.spot_finder("wide maps"),
        "spot_coordinates": trained.spot_finder("coordinates"),
        "reranker": text.reranker,
        "e5": text.embedder(text.E5),
        "e5_capitals": text.capital_tagger(text.E5),
        "squad": text.reader(is_published=True),
        "distilbert": text.sst2,
        "mobilenetv3": vision.imagenet("timm:mobilenetv3_large_100", (0.02, 0.04, 0.06, 0.15)),
        "image_embedder": vision.image_embedder,
        "deeplab_v3": vision.deeplab,
        "faint_rings": rings.detector(1, noise=60),
        "clear_rings": rings.detector(2, noise=8),
        "ring_points": rings.detector(12, points=12),
        "piper_john": sound.voice("john"),
        "wav2vec2": sound.recognizer(sound.WAV2VEC2, (0.1, 0.3, 0.7), has_cache=False),
        "smollm2": text.language_model("HuggingFaceTB/SmolLM2-135M-Instruct", has_cache=True),
    },
}
