from tflite_runtime import settings

__version__ = "2.0.0"

if not settings()["pycoral"]:
    raise ImportError("No module named 'pycoral.pybind._pywrap_coral'")
