"""Running a shipped network on the CPU."""

from dataclasses import dataclass

import numpy as np
import onnxruntime


@dataclass(frozen=True)
class Network:
    """An ONNX model's bytes, which unlike a session can be sent to another process."""

    weights: bytes
    threads: int = 1

    def session(self) -> onnxruntime.InferenceSession:
        """The model, loaded and ready for `logits`."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads = self.threads, 1
        options.enable_cpu_mem_arena = False  # Hand memory back as soon as a layer is done.
        options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED  # The file's order.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return onnxruntime.InferenceSession(self.weights, options, ["CPUExecutionProvider"])


def logits(session: onnxruntime.InferenceSession, **inputs: np.ndarray) -> np.ndarray:
    """The network's first output, for inputs named as at its export, in single precision."""
    feed = {name: np.ascontiguousarray(x) for name, x in inputs.items()}
    return session.run(None, feed)[0]


def scaled_intensity(standardised: np.ndarray, brightest: float) -> np.ndarray:
    """As the networks take it: clipped, with air at -2 and typical brain at 0."""
    return 2 * np.clip(standardised, 0, brightest) - 2
