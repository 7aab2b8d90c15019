"""onnx2tf, with its defaults: MODEL.onnx FOLDER. The folder then holds float .tflite files."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx2tf

# It tries layouts on these pictures, and downloads them unless they lie in the current folder.
SAMPLES = "calibration_image_sample_data_20x128x128x3_float32.npy"


def main():
    model, folder = (Path(argument).absolute() for argument in sys.argv[1:])
    folder.mkdir()
    os.chdir(folder)
    np.save(SAMPLES, np.random.default_rng(0).random((20, 128, 128, 3), np.float32))
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # For onnxsim.
    copy = shutil.copy(model, folder)  # onnxsim overwrites its input.
    onnx2tf.convert(copy, output_folder_path=str(folder), output_signaturedefs=True, non_verbose=True)


if __name__ == "__main__":
    main()
