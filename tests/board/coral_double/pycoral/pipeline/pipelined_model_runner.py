from collections import deque

import numpy as np
from tflite_runtime import note


class PipelinedModelRunner:
    """Joins segments by tensor name, as the real one does."""

    def __init__(self, interpreters):
        available = {tensor["name"] for tensor in interpreters[0].get_input_details()}
        for index, interpreter in enumerate(interpreters):
            if not available.issuperset(tensor["name"] for tensor in interpreter.get_input_details()):
                raise ValueError(f"Interpreter {index} can not get its input tensors")
            available.update(tensor["name"] for tensor in interpreter.get_output_details())
        note(f"pipeline of {len(interpreters)}")
        note("on " + " and ".join(interpreter.corals[0] for interpreter in interpreters))
        self._interpreters = interpreters
        self._results = deque()

    def push(self, input_tensors):
        values = dict(input_tensors)
        for interpreter in self._interpreters:
            for tensor in interpreter.get_input_details():
                interpreter.set_tensor(tensor["index"], values[tensor["name"]])
            interpreter.invoke()
            outputs = {t["name"]: interpreter.get_tensor(t["index"]) for t in interpreter.get_output_details()}
            values.update(outputs)
        self._results.append(outputs)

    def pop(self):
        """The real one gives an array an element for each of its bytes, so only 8-bit ones fit their shape."""
        return {name: np.resize(y, y.nbytes).reshape(y.shape) for name, y in self._results.popleft().items()}
