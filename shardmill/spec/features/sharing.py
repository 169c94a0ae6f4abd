"""`fit_with`: features that share another's vocabulary, fill, scale or buckets. That other is their leader."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from shardmill import messages
from shardmill.spec.features.fitted import Fitted

if TYPE_CHECKING:
    from shardmill.spec.features import Features


def take_fit_options(name: str, feature: Any, features: Mapping[str, Any]) -> None:
    """Gives a feature the fitted options of its leader. Raises ValueError."""
    subject, leader = f"`fit_with` of {name!r}", features.get(feature.fit_with)
    if leader is None:
        raise ValueError(f"{subject} is no feature. {messages.suggest(feature.fit_with, features)}")
    if leader.leader or not leader.fit_options:
        raise ValueError(f"{subject} must name a feature with a `vocabulary`, `fill`, `scale` or `buckets` of its own.")
    if leader.type != feature.type:
        raise ValueError(f"{subject} names a {leader.type}, so give it that type too.")
    if feature.stride % leader.stride and not leader.vocabulary:
        raise ValueError(f"{subject} names a vector, so its own shape must end with that one's.")
    for option in ("vocabulary", "fill", "scale", "buckets", "hash_buckets"):
        own, shared = getattr(feature, option, None), getattr(leader, option, None)
        if own not in (None, shared):
            raise ValueError(f"{subject} decides its `{option}`. Remove that.")
        if shared is not None and (option != "fill" or (feature.default is None and not feature.optional)):
            setattr(feature, option, shared)
    feature.size = leader.size


def with_shared_fits(features: Features) -> Features:
    """Gives each feature what has been fitted for its leader, once for each of its own steps."""
    shared = dict(features)
    for name, feature in features.items():
        if feature.leader and (leader := features[feature.leader]).fitted_values != Fitted():
            steps = feature.stride // leader.stride
            fitted = {key: item * steps if isinstance(item, tuple) else item for key, item in leader.fitted_values}
            fitted["fill"] = fitted["fill"] if "fill" in feature.fit_options else None
            shared[name] = feature.with_fitted(leader.id_count, **fitted)
    return shared
