"""A config that asks for something absurdly large is refused as it is loaded."""

import pytest

from shardmill import ConfigError
from shardmill.spec.config import Config
from shardmill.spec.loading import load_config


def load(project, text):
    return load_config(project.write("c.yaml", text), needs=())


@pytest.mark.parametrize(
    ("feature", "message"),
    [
        ("{type: float32, shape: [9000, 9000], default: 0}", "`limits.row_bytes`"),
        ("{type: string, shape: [null, 90000000], value: a}", "`limits.row_bytes`"),
        ("{type: int64, shape: [99999999999, 99999999999]}", "more values than a record can hold"),
        ("{type: image, resize: [50000, 50000]}", "`limits.image_pixels`"),
    ],
)
def test_a_huge_feature_is_refused_at_its_line(project, feature, message):
    with pytest.raises(ConfigError, match=rf"c.yaml:3: features.big: .*{message}"):
        load(project, f"features:\n  id: int64\n  big: {feature}")


def test_a_raised_limit_admits_a_large_default(project):
    config = load(project, "features: {a: {type: float32, shape: [9000, 9000], default: 0}}\nlimits: {row_bytes: 1GB}")
    assert config.features["a"].stride == 81_000_000


@pytest.mark.parametrize("number", ["7e888888888", "7E-888_888_888", "7e888888888%", "7" * 400 + "%"])
@pytest.mark.parametrize(
    "key", ["splits: {a: N}", "max_rejects: N%", "checks: {max_count_change: N}", "shard_size: N", "keep_for: Nd"]
)
def test_a_huge_number_is_no_share_size_or_duration(project, key, number):
    with pytest.raises(ConfigError, match=r"c.yaml:1: .* is not a (share|size|length of time)"):
        load(project, key.replace("N", number))


def test_an_unknown_key_lists_every_known_one(project):
    with pytest.raises(ConfigError) as error:
        load(project, "zzz: 1")
    assert all(repr(key) in str(error.value) for key in Config.model_fields)
