"""Running a shipped network on the CPU."""

from dataclasses import dataclass

import numpy as np
import onnxruntime


@dataclass(frozen=True)
class Network:
    weights: bytes
    threads: int = 1

    def session(self) -> onnxruntime.InferenceSession:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads = self.threads, 1
        options.enable_cpu_mem_arena = False  # Hand memory back as soon as a layer is done.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return onnxruntime.InferenceSession(self.weights, options, ["CPUExecutionProvider"])


def logits(session: onnxruntime.InferenceSession, **inputs: np.ndarray) -> np.ndarray:
    feed = {name: np.ascontiguousarray(x, np.float32) for name, x in inputs.items()}
    return session.run(None, feed)[0]
