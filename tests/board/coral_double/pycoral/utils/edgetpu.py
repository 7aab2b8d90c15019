from tflite_runtime import interpreter, listed, note, settings

list_edge_tpus = listed


def load_edgetpu_delegate(options=None):
    note("through pycoral")
    return interpreter.load_delegate("libedgetpu.so.1", options or {})


def get_runtime_version():
    return f"BuildLabel(N/A), RuntimeVersion({settings()['runtime']})"
