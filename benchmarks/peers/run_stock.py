"""TensorFlow's full-integer quantization: its converter for a SavedModel, and its quantizer for a float .tflite."""

import tensorflow as tf
from photos import arguments, normalized_photos
from tensorflow.lite.python import convert
from tensorflow.lite.python.optimize import calibrator


def main():
    args = arguments()

    def samples():
        return ([photo] for photo in normalized_photos(args))

    if args.model.is_dir():
        converter = tf.lite.TFLiteConverter.from_saved_model(str(args.model))
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = samples
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = tf.uint8
        args.out.write_bytes(converter.convert())
    else:
        calibrated = calibrator.Calibrator(args.model.read_bytes()).calibrate(samples)
        args.out.write_bytes(convert.mlir_quantize(calibrated, input_data_type=tf.int8, output_data_type=tf.int8))


if __name__ == "__main__":
    main()
