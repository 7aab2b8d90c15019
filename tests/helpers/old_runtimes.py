"""Runs models on the real TFLite 2.5 and 2.6. Each lives in one process, started on first use."""

import atexit
import io
import pickle
import subprocess
from functools import cache

import numpy as np

from edgetpu_pipeline.graph import Graph, write_graph
from tests.helpers.requirements import old_python

_SERVER = """
import io, os, pickle, sys
channel = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
import numpy as np
import tensorflow as tf

def saved(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()

while True:
    model, feeds = pickle.load(sys.stdin.buffer)
    try:
        interpreter = tf.lite.Interpreter(model_content=model)
        interpreter.allocate_tensors()
        answer = []
        for feed in feeds:
            interpreter.reset_all_variables()
            for details, array in zip(interpreter.get_input_details(), feed):
                interpreter.set_tensor(details["index"], np.load(io.BytesIO(array)))
            interpreter.invoke()
            answer.append([saved(interpreter.get_tensor(d["index"])) for d in interpreter.get_output_details()])
    except Exception as error:
        answer = str(error)
    pickle.dump(answer, channel, 4)
    channel.flush()
"""


class OldRuntimeError(Exception):
    pass


@cache
def _server(version):
    pipe = subprocess.PIPE
    server = subprocess.Popen(
        [old_python(version), "-I", "-c", _SERVER], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
    )
    atexit.register(server.kill)
    return server


def _saved(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def run_on(version, model, feeds=()):
    """The outputs for each feed, on TFLite "2.5" or "2.6". With no feeds, the model is only loaded and prepared."""
    content = write_graph(model) if isinstance(model, Graph) else model
    server = _server(version)
    pickle.dump((content, [[_saved(array) for array in feed] for feed in feeds]), server.stdin, 4)
    server.stdin.flush()
    try:
        answer = pickle.load(server.stdout)
    except EOFError:
        _server.cache_clear()
        raise OldRuntimeError(f"TFLite {version} crashed") from None
    if isinstance(answer, str):
        raise OldRuntimeError(answer)
    return [tuple(np.load(io.BytesIO(array)) for array in outputs) for outputs in answer]
