"""Trains a small Keras classifier in a few seconds, to stand in for yours: train_keras.py FILE.keras"""

import sys
from pathlib import Path

import keras
from clothes import images_and_labels

keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        keras.Input((28, 28, 1), name="image"),
        keras.layers.Conv2D(16, 3, strides=2, activation="relu"),
        keras.layers.Conv2D(16, 3, strides=2, activation="relu"),
        keras.layers.Flatten(),
        keras.layers.Dense(10, activation="softmax", name="scores"),
    ]
)
images, labels = images_and_labels()
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy")
model.fit(images[..., None], labels, batch_size=200, epochs=40, verbose=0)

file = Path(sys.argv[1])
file.parent.mkdir(parents=True, exist_ok=True)
model.save(file)
