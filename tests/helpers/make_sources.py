"""Writes small models in every source format, each with what its own framework computes. Run as a child process.

python -m tests.helpers.make_sources FOLDER [MAKER ...]
"""

import importlib.util
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import tf_keras

tf1 = tf.compat.v1
FOLDER = Path(sys.argv[1])
RANDOM = np.random.default_rng(0)
MAKERS = {}

CUSTOM_LAYER = """
import keras

class Doubler(keras.layers.Layer):
    def call(self, x):
        return 2 * x
"""


def maker(function):
    MAKERS[function.__name__] = function


def noise(*shape):
    return RANDOM.uniform(-1, 1, shape).astype(np.float32)


def expect(name, inputs, outputs):
    """Note, in order, some inputs and the outputs that they give."""
    np.savez(FOLDER / f"{name}.in.npz", *inputs)
    np.savez(FOLDER / f"{name}.out.npz", *(np.asarray(output) for output in outputs))


def two_heads(library, as_dict=False, dtype=None):
    """Neither its inputs nor its outputs are in alphabetical order."""
    layers = library.layers
    z, a = library.Input((8, 8, 3), name="z"), library.Input((4,), name="a")
    features = layers.Conv2D(4, 3, activation="relu", name="stem", dtype=dtype)(z)
    features = layers.Dropout(0.5)(layers.BatchNormalization(gamma_initializer="uniform", name="norm")(features))
    joined = layers.Concatenate()([layers.Flatten()(features), a])
    scores = layers.Dense(5, name="scores")(joined)
    mask = layers.Conv2DTranspose(1, 2, 2, name="mask")(features)
    if as_dict:
        return library.Model({"z": z, "a": a}, {"what": scores, "at": mask}, name="net")
    return library.Model([z, a], [scores, mask], name="net")


@maker
def keras_3():
    model, feed = two_heads(keras), [noise(1, 8, 8, 3), noise(1, 4)]
    expect("keras_3", feed, model(feed))
    model.save(FOLDER / "keras_3.keras")
    model.export(FOLDER / "keras_3", verbose=False)
    model.save_weights(FOLDER / "keras_3.weights.h5")

    model = two_heads(keras, as_dict=True, dtype="mixed_float16")
    results = model(dict(zip("za", feed, strict=True)))
    expect("dicts", feed, [results["what"], results["at"]])
    model.save(FOLDER / "dicts.keras")


@maker
def keras_2():
    model, feed = two_heads(tf_keras), [noise(1, 8, 8, 3), noise(1, 4)]
    expect("keras_2", feed, model(feed))
    for name in ("keras_2", "keras_2.h5", "keras_2.keras"):
        model.save(str(FOLDER / name))
    model.save_weights(str(FOLDER / "keras_2_weights.h5"))


@maker
def keras_3_h5():
    """With arithmetic between its layers, as `preprocess_input` and MobileNetV3 have."""
    image = keras.Input((8, 8, 3), name="image")
    x = keras.layers.Conv2D(4, 3)(image / 127.5 - 1.0)
    x = keras.layers.Multiply()([x, keras.layers.ReLU(6.0)(x + 3.0) * (1 / 6)])
    model = keras.Model(image, keras.layers.Add(name="sum")([x, x]))
    feed = noise(1, 8, 8, 3) * 255
    expect("keras_3_h5", [feed], [model(feed)])
    model.save(FOLDER / "keras_3_h5.h5")


@maker
def with_code():
    (FOLDER / "my_layers.py").write_text(CUSTOM_LAYER)
    sys.path.insert(0, str(FOLDER))
    doubler = importlib.import_module("my_layers").Doubler
    plus_one = keras.layers.Lambda(lambda x: x + 1, output_shape=(3,), name="plus_one")
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3), doubler(), plus_one])
    feed = noise(1, 4)
    expect("with_code", [feed], [model(feed)])
    model.save(FOLDER / "with_code.keras")
    custom = keras.Sequential([keras.Input((4,)), doubler()])
    custom.save(FOLDER / "custom.keras")
    custom.save(FOLDER / "custom.h5")


@maker
def recurrent():
    feed = noise(1, 5, 3)
    for name, library in (("recurrent_3", keras), ("recurrent_2", tf_keras)):
        layers = library.layers
        stack = [layers.GRU(4, return_sequences=True), layers.SimpleRNN(4, return_sequences=True, go_backwards=True)]
        model = library.Sequential([library.Input((5, 3)), *stack, layers.LSTM(4), layers.Dense(2)])
        expect(name, [feed], [model(feed)])
        model.export(str(FOLDER / name))


@maker
def functions():
    module = tf.Module()
    module.kernel = tf.Variable(noise(3, 3, 3, 2))

    @tf.function(input_signature=[tf.TensorSpec((None, None, None, 3), tf.uint8, "pixels")])
    def enlarge(pixels):
        features = tf.nn.conv2d(tf.cast(pixels, tf.float32) / 255, module.kernel, 2, "SAME")
        return {"large": tf.image.resize(features, tf.shape(pixels)[1:3])}

    @tf.function(input_signature=[tf.TensorSpec((None, 3), name="z"), tf.TensorSpec((None, 3), name="a")])
    def multiples(z, a):
        return tuple(z * (count + 2.0) - a for count in range(12))

    @tf.function(input_signature=[tf.TensorSpec((1, 3, 3), name="matrix")])
    def exotic(matrix):
        with tf.name_scope("algebra"):
            return {"inverse": tf.linalg.inv(matrix), "double": 2 * matrix}

    @tf.function(input_signature=[tf.TensorSpec((), tf.string, "jpeg")])
    def encoded(jpeg):
        return tf.io.decode_jpeg(jpeg)

    signatures = {"enlarge": enlarge, "multiples": multiples, "exotic": exotic, "encoded": encoded}
    tf.saved_model.save(module, str(FOLDER / "functions"), signatures)
    tf.saved_model.save(module, str(FOLDER / "no_signature"))
    pixels, pair = RANDOM.integers(0, 256, (1, 10, 14, 3), np.uint8), [noise(1, 3), noise(1, 3)]
    expect("enlarge", [pixels.astype(np.float32)], enlarge(pixels).values())
    expect("multiples", pair, multiples(*pair))
    converter = tf.lite.TFLiteConverter.from_saved_model(str(FOLDER / "functions"), ["enlarge", "multiples"])
    (FOLDER / "functions.tflite").write_bytes(converter.convert())


@maker
def tensorflow_1():
    with tf.Graph().as_default() as graph, tf1.Session() as session:
        z, a = tf1.placeholder(tf.float32, (None, 6, 6, 3), "z"), tf1.placeholder(tf.float32, (None, 2), "a")
        kernel = tf1.get_variable("kernel", initializer=noise(3, 3, 3, 2), use_resource=False)
        features = tf.nn.relu(tf.nn.conv2d(z, kernel, 1, "VALID"), "features")
        scores = tf.add(tf.reduce_mean(features, (1, 2)), a, "scores")
        mask = tf.sigmoid(features, "mask")
        (FOLDER / "unfrozen.pb").write_bytes(graph.as_graph_def().SerializeToString())
        session.run(tf1.global_variables_initializer())
        feed = [noise(1, 6, 6, 3), noise(1, 2)]
        expect("tensorflow_1", feed, session.run([scores, mask], dict(zip((z, a), feed, strict=True))))
        outputs = {"scores": scores, "mask": mask}
        tf1.saved_model.simple_save(session, str(FOLDER / "tensorflow_1"), {"z": z, "a": a}, outputs)
        frozen = tf1.graph_util.convert_variables_to_constants(session, graph.as_graph_def(), list(outputs))
        tf1.train.Saver().save(session, str(FOLDER / "checkpoint" / "model.ckpt"))
    (FOLDER / "frozen.pb").write_bytes(frozen.SerializeToString())
    (FOLDER / "frozen.pbtxt").write_text(str(frozen))


@maker
def fake_quantized():
    rounded = tf.quantization.fake_quant_with_min_max_vars
    with tf.Graph().as_default() as graph, tf1.Session() as session:
        image = tf1.placeholder(tf.float32, (1, 6, 6, 3), "image")
        kernel = rounded(noise(3, 3, 3, 2), -1.0, 1.2, narrow_range=True)
        features = rounded(tf.nn.relu6(tf.nn.conv2d(image, kernel, 1, "VALID")), 0.0, 5.1)
        result = tf.sigmoid(tf.nn.conv2d(features, noise(1, 1, 2, 2), 1, "VALID"), "result")
        feed = noise(1, 6, 6, 3)
        expect("fake_quantized", [feed], [session.run(result, {image: feed})])
    (FOLDER / "fake_quantized.pb").write_bytes(graph.as_graph_def().SerializeToString())


@maker
def ssd():
    """A graph that ends as the Object Detection API's export for TFLite does."""
    with tf.Graph().as_default() as graph:
        image = tf1.placeholder(tf.float32, (1, 4, 4, 3), "normalized_input_image_tensor")
        tf.reshape(tf.nn.conv2d(image, noise(1, 1, 3, 4), 1, "SAME"), (1, 16, 4), "boxes")
        tf.sigmoid(tf.reshape(tf.nn.conv2d(image, noise(1, 1, 3, 3), 1, "SAME"), (1, 16, 3)), "scores")
        tf.constant(abs(noise(16, 4)), name="anchors")
    graph_def, kind = graph.as_graph_def(), "TFLite_Detection_PostProcess"
    node = graph_def.node.add(name=kind, op=kind, input=["boxes", "scores", "anchors"])
    node.attr["_output_types"].list.type.extend([tf.float32.as_datatype_enum] * 4)
    for key, value in {"max_detections": 5, "max_classes_per_detection": 1, "num_classes": 2}.items():
        node.attr[key].i = value
    for key in ("nms_score_threshold", "nms_iou_threshold", "y_scale", "x_scale", "h_scale", "w_scale"):
        node.attr[key].f = 5.0 if key.endswith("scale") else 0.5
    node.attr["use_regular_nms"].b = False
    (FOLDER / "ssd.pb").write_bytes(graph_def.SerializeToString())


@maker
def quantization_aware():
    if not importlib.util.find_spec("tensorflow_model_optimization"):
        return
    from tensorflow_model_optimization.quantization.keras import quantize_annotate_layer, quantize_apply

    layers = tf_keras.layers
    trained = [layers.Conv2D(4, 3, name="stem"), layers.BatchNormalization(momentum=0.5), layers.ReLU()]
    trained += [layers.Flatten(), layers.Dense(6, activation="relu", name="hidden")]
    stack = [tf_keras.Input((8, 8, 3), name="image"), *map(quantize_annotate_layer, trained)]
    model = quantize_apply(tf_keras.Sequential([*stack, layers.Dense(3, name="untouched")]))
    for _ in range(8):
        model(noise(16, 8, 8, 3), training=True)
    feed = noise(1, 8, 8, 3)
    expect("qat", [feed], [model(feed, training=False)])
    learned = {weight.name: weight.numpy() for weight in model.weights}
    np.save(FOLDER / "qat_range.npy", learned["quant_hidden/post_activation_max:0"])
    for name in ("qat", "qat.h5", "qat.keras"):
        model.save(str(FOLDER / name))


@maker
def attention():
    """Has something for each of the converter's flags to act on."""
    z, a = keras.Input((6, 6, 3), name="z"), keras.Input((4,), name="a")
    tokens = keras.layers.Reshape((16, 4))(keras.layers.Conv2D(4, 3, activation="relu")(z))
    mixed = keras.layers.Flatten()(keras.layers.Dot(axes=2)([tokens, tokens]))
    scores = keras.layers.Dense(3)(keras.layers.Concatenate()([mixed, a]))
    keras.Model([z, a], {"scores": scores, "echo": a * 2}).export(FOLDER / "attention", verbose=False)


@maker
def for_a_server():
    """Takes a batch of 2 in NCHW, computes in float16 and ends in NMS. It is recorded in float32 and NHWC."""
    spatial, mixing, feed = (
        noise(3, 3, 3, 1).astype(np.float16),
        noise(2, 2, 8, 3).astype(np.float16),
        noise(1, 3, 8, 6),
    )

    def head(x, layout):
        def at(*sizes):
            return [sizes["NHWC".index(axis)] for axis in layout]

        padding = at([0, 0], [1, 0], [2, 1], [0, 0])
        x = tf.nn.depthwise_conv2d(x, tf.cast(spatial, x.dtype), [1] * 4, padding, layout)
        x = tf.nn.bias_add(x, tf.constant([0.5, -1, 2], x.dtype), layout)
        x = tf.nn.avg_pool2d(x, at(1, 1, 2, 1), at(1, 1, 2, 1), "VALID", layout)
        x = tf.nn.conv2d_transpose(x, tf.cast(mixing, x.dtype), at(len(x), 14, 6, 8), 2, data_format=layout)
        x = tf.cast(tf.transpose(x, [layout.index(axis) for axis in "NHWC"]), tf.float32)
        return tf.reshape(tf.tanh(x[..., :4]), (len(x), 84, 1, 4)), tf.reshape(tf.sigmoid(x[..., 4:]), (len(x), 84, 4))

    @tf.function(input_signature=[tf.TensorSpec((2, 3, 8, 6))])
    def detect(x):
        return tuple(tf.image.combined_non_max_suppression(*head(tf.cast(x, tf.float16), "NCHW"), 5, 5))

    tf.saved_model.save(tf.Module(), str(FOLDER / "for_a_server"), signatures=detect)
    expect("for_a_server", [feed], head(tf.transpose(feed, (0, 2, 3, 1)), "NHWC"))


if __name__ == "__main__":
    for name in sys.argv[2:] or MAKERS:
        keras.utils.set_random_seed(0)
        tf_keras.utils.set_random_seed(0)
        MAKERS[name]()
