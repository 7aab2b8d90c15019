"""Trains the demo classifier, and writes it and its samples.

sudo apt-get install dataset-fashion-mnist
python models/fashion_mnist/train.py
"""

import argparse
import gzip
import shutil
from pathlib import Path

import keras
import numpy as np
from keras import layers
from PIL import Image

HERE = Path(__file__).resolve().parent
SAMPLES = HERE.parents[1] / "representative_data" / "fashion_mnist"

# In the order of the data set's labels. The model's classes are in alphabetical order, as class folders are.
LABELS = ["t_shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle_boot"]
CLASSES = sorted(LABELS)
EPOCHS = 6
BATCH = 128


def read_split(folder, prefix):
    """The images and class indices of one half of the data set."""
    pixels = gzip.decompress((folder / f"{prefix}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{prefix}-labels-idx1-ubyte.gz").read_bytes())
    class_of_label = np.array([CLASSES.index(name) for name in LABELS])
    images = np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 28, 28, 1)
    return images, class_of_label[np.frombuffer(labels, np.uint8, offset=8)]


def write_samples(folder, images, classes, per_class):
    """The first images of each class, named by their place in the data set."""
    shutil.rmtree(folder, ignore_errors=True)
    for index, name in enumerate(CLASSES):
        (folder / name).mkdir(parents=True)
        for position in np.flatnonzero(classes == index)[:per_class]:
            Image.fromarray(images[position, ..., 0]).save(folder / name / f"{position:05}.png", optimize=True)


def normalized(images):
    return (images.astype(np.float32) - 127.5) / 127.5


def with_norm(x, convolution, activation=None):
    x = layers.BatchNormalization(momentum=0.9, name=f"{convolution.name}_norm")(convolution(x))
    return layers.Activation(activation, name=f"{convolution.name}_{activation}")(x) if activation else x


def squeeze_excite(x, name):
    channels = x.shape[-1]
    gate = layers.GlobalAveragePooling2D(keepdims=True, name=f"{name}_squeeze")(x)
    gate = layers.Conv2D(channels // 4, 1, activation="relu", name=f"{name}_reduce")(gate)
    gate = layers.Conv2D(channels, 1, activation="hard_sigmoid", name=f"{name}_gate")(gate)
    return layers.Multiply(name=f"{name}_excite")([x, gate])


def inverted_residual(x, name, expanded, channels, stride=1, activation="hard_swish", excite=True):
    y = with_norm(x, layers.Conv2D(expanded, 1, use_bias=False, name=f"{name}_expand"), activation)
    depthwise = layers.DepthwiseConv2D(3, stride, "same", use_bias=False, name=f"{name}_depthwise")
    y = with_norm(y, depthwise, activation)
    y = squeeze_excite(y, name) if excite else y
    y = with_norm(y, layers.Conv2D(channels, 1, use_bias=False, name=f"{name}_project"))
    return layers.Add(name=f"{name}_add")([x, y]) if y.shape == x.shape else y


def small_mobilenet():
    image = keras.Input((28, 28, 1), name="image")
    x = with_norm(image, layers.Conv2D(16, 5, 2, "same", use_bias=False, name="stem"), "hard_swish")
    x = inverted_residual(x, "block1", 48, 32, stride=2, activation="relu", excite=False)
    x = inverted_residual(x, "block2", 96, 32)
    x = inverted_residual(x, "block3", 128, 64, stride=2)
    x = inverted_residual(x, "block4", 160, 64)
    x = with_norm(x, layers.Conv2D(160, 1, use_bias=False, name="head"), "hard_swish")
    x = layers.GlobalAveragePooling2D(name="pool")(x)
    probabilities = layers.Dense(len(CLASSES), activation="softmax", name="classifier")(x)
    return keras.Model(image, {"probabilities": probabilities}, name="fashion_mnist")


def train(model, images, classes):
    steps = EPOCHS * len(images) // BATCH
    rate = keras.optimizers.schedules.CosineDecay(1e-3, steps - 200, warmup_target=8e-3, warmup_steps=200)
    model.compile(keras.optimizers.AdamW(rate, weight_decay=0.03), "sparse_categorical_crossentropy")
    model.fit(normalized(images), {"probabilities": classes}, batch_size=BATCH, epochs=EPOCHS, verbose=2)


def export(model, folder):
    # An uncompiled copy, so that the optimizer's state is left behind.
    bare = small_mobilenet()
    bare.set_weights(model.get_weights())
    shutil.rmtree(folder, ignore_errors=True)
    bare.export(folder, verbose=False)


def main():
    parser = argparse.ArgumentParser(description="Train the demo classifier.")
    parser.add_argument("--dataset", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    dataset = parser.parse_args().dataset
    training, (test_images, test_classes) = read_split(dataset, "train"), read_split(dataset, "t10k")
    write_samples(SAMPLES / "calibration", *training, per_class=20)
    write_samples(SAMPLES / "evaluation", test_images, test_classes, per_class=100)

    keras.utils.set_random_seed(0)
    model = small_mobilenet()
    train(model, *training)
    export(model, HERE / "saved_model")
    answers = model.predict(normalized(test_images), batch_size=500, verbose=0)["probabilities"].argmax(axis=1)
    print(f"Top-1 on the whole test set: {np.mean(answers == test_classes):.2%}")


if __name__ == "__main__":
    main()
