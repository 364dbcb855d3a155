"""The measures in `compare`'s tables and in the report, in words for a newcomer."""

SQNR = (
    "SQNR is the signal-to-quantization-noise ratio, and higher is better: "
    "at 20 dB the error is 10% of the signal, and at 40 dB it is 1%."
)
CUMULATIVE = (
    "Cumulative SQNR and cosine include the error of all earlier layers. A cosine of 1 is best."
)
ISOLATED = (
    "Isolated SQNR and max error count only the error that is added here, "
    "when the inputs are the original's."
)
FUSED = "Fused SQNR is the isolated SQNR on the runtime's fused kernels."
CENTERED = (
    "Centered SQNR first subtracts each channel's mean, so that a constant cannot hide the error."
)
COLUMNS = ("Cumulative SQNR", "Cosine", "Isolated SQNR", "Max error")
