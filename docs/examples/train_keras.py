"""python train_keras.py out/digits: trains on what configs/digits.yaml builds."""

import sys

import keras

import shardmill

batches = shardmill.load(sys.argv[1]).shuffle(seed=0).batch(32)
pairs = batches.map(lambda batch: (batch["sample"].astype("float32") - 4.5, batch["label"]))

keras.utils.set_random_seed(0)
model = keras.Sequential([keras.Input((5,)), keras.layers.Dense(2, activation="softmax")])
model.compile(keras.optimizers.SGD(0.02), "sparse_categorical_crossentropy")
model.fit(pairs.to_tf_dataset(), epochs=8, shuffle=False, verbose=2)
