"""Fitted features on the taxi trips, against a fit of the training rows by scikit-learn and NumPy."""

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import shardmill


def test_taxi_trips(project, public_data):
    folder = public_data / "tfx-taxi/external/csv"
    features = {
        "company": {"type": "string", "default": "", "vocabulary": True},
        "pickup_community_area": {"type": "int64", "default": -1, "vocabulary": {"min_count": 20}},
        "trip_seconds": {"type": "float32", "fill": "median", "scale": "standard"},
        "fare": {"type": "float32", "fill": "mean", "scale": "minmax"},
        "dropoff_latitude": {"type": "float32", "fill": "median", "buckets": 10},
    }
    sources = [
        {"format": "csv", "paths": str(folder / "data2.csv"), "split": "train"},
        {"format": "csv", "paths": str(folder / "data.csv"), "split": "test"},
    ]
    project.build(features, sources)
    train, test = (
        pd.read_csv(source["paths"]).fillna({"company": "", "pickup_community_area": -1}) for source in sources
    )

    def numbers(frame, name):
        return frame[[name]].to_numpy(np.float32).astype(np.float64)

    def filled(frame, name, strategy):
        return SimpleImputer(strategy=strategy).fit(numbers(train, name)).transform(numbers(frame, name))

    for split, frame in {"train": train, "test": test}.items():
        data = shardmill.load(project.output, split)
        [found] = data.batch(len(data))
        for name, least in {"company": 1, "pickup_community_area": 20}.items():
            counts = train[name].value_counts()
            values = sorted(counts.index[counts >= least], key=lambda value: (-counts[value], value))
            assert data.vocabulary(name) == [None, *values]
            assert found[name].tolist() == (pd.Index(values).get_indexer(frame[name]) + 1).tolist()
        for name, strategy, scaler in (("trip_seconds", "median", StandardScaler), ("fare", "mean", MinMaxScaler)):
            expected = scaler().fit(numbers(train, name)).transform(filled(frame, name, strategy))
            np.testing.assert_allclose(found[name], expected[:, 0], rtol=1e-6, atol=1e-9)
        boundaries = np.nanquantile(numbers(train, "dropoff_latitude"), np.arange(1, 10) / 10)
        expected = np.digitize(filled(frame, "dropoff_latitude", "median")[:, 0], boundaries)
        assert found["dropoff_latitude"].tolist() == expected.tolist()

    only_in_test = ~test.company.isin(train.company)
    assert only_in_test.any()
    assert not found["company"][only_in_test].any()
