"""Run a model on the HTP simulator, with no CPU fallback: `htp.py SOC MODEL FEEDS OUTPUTS`.

FEEDS and OUTPUTS are pickled lists of dicts, and OUTPUTS exists once the model has loaded. This is
a script because the simulator can abort its process.
"""

import pickle
import sys
from pathlib import Path

import onnxruntime as ort
import onnxruntime_qnn as qnn


def session_for(model: Path, soc: str) -> ort.InferenceSession:
    ort.register_execution_provider_library(qnn.get_ep_name(), qnn.get_library_path())
    devices = [x for x in ort.get_ep_devices() if x.ep_name == qnn.get_ep_name()]
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    settings = {"backend_path": qnn.get_qnn_htp_path(), "offload_graph_io_quantization": "0"}
    options.add_provider_for_devices(devices, settings | {"soc_model": soc})
    return ort.InferenceSession(model, options, enable_fallback=False)


def main() -> None:
    model, feeds, outputs = map(Path, sys.argv[2:])
    session = session_for(model, sys.argv[1])
    outputs.touch()
    names = [output.name for output in session.get_outputs()]
    results = (session.run(None, feed) for feed in pickle.loads(feeds.read_bytes()))
    outputs.write_bytes(pickle.dumps([dict(zip(names, x, strict=True)) for x in results]))


if __name__ == "__main__":
    main()
