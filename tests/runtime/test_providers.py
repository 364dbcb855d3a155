import onnxruntime as ort
import pytest
from fixtures.digits import DIGITS, pixels

import onnxq
from onnxq import OnnxqError

DATA = {"input": pixels()[:2]}
CALLS = {
    "convert": lambda **flags: onnxq.convert(DIGITS, precision="int8", data=DATA, **flags),
    "compare": lambda **flags: onnxq.compare(DIGITS, DIGITS, data=DATA, **flags),
    "eval": lambda **flags: onnxq.eval(DIGITS, data=DATA, **flags),
}


@pytest.mark.parametrize("command", CALLS)
def test_an_absent_provider_is_an_error(command):
    with pytest.raises(
        OnnxqError, match=r"'Abacus', but the installed ONNX Runtime has only .*CPU"
    ):
        CALLS[command](provider="Abacus")


@pytest.mark.parametrize("command", CALLS)
def test_every_session_asks_for_the_provider_and_none_may_drop_it(command, monkeypatch):
    asked, is_started = [], True

    class Session(ort.InferenceSession):
        def __init__(self, model, options, providers=None, **flags):
            asked.extend(providers or [])
            super().__init__(model, options, ["CPUExecutionProvider"], **flags)

        def get_providers(self):
            return ["AbacusExecutionProvider"] * is_started + ["CPUExecutionProvider"]

    installed = ["AbacusExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(ort, "get_available_providers", lambda: installed)
    monkeypatch.setattr(ort, "InferenceSession", Session)
    CALLS[command](provider="abacus")
    assert set(asked) == {"AbacusExecutionProvider"}
    is_started = False
    with pytest.raises(OnnxqError, match="Abacus is installed but did not start"):
        CALLS[command](provider="abacus")


def test_cuda_gets_its_libraries_first_and_computes_in_float32(monkeypatch, capsys):
    events = []

    class Session(ort.InferenceSession):
        def __init__(self, model, options, providers, provider_options, **flags):
            events.append(provider_options)
            super().__init__(model, options, ["CPUExecutionProvider"], **flags)

        def get_providers(self):
            return ["CUDAExecutionProvider"]

    monkeypatch.setattr(ort, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(ort, "InferenceSession", Session)
    monkeypatch.setattr(ort, "preload_dlls", lambda: events.append(print("It prints.")))
    CALLS["eval"](provider="cuda")
    assert events[:2] == [None, [{"use_tf32": "0"}]] and events[2:] == [events[1]] * len(events[2:])
    assert not capsys.readouterr().out
