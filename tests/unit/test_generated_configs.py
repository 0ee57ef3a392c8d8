"""The configs that the fuzzer and the built-in corpus write."""

from collections import Counter

from shapeguard.returnn import corpus
from shapeguard.returnn.corpus.layers import SAMPLES
from shapeguard.returnn.fuzz.networks import CLASSES, generate
from shapeguard.returnn.fuzz.rules import RULES


def test_the_networks_follow_from_the_seed_and_can_be_aimed(tmp_path):
    first, again, other = (generate(seed, 10, [], [], tmp_path) for seed in (1, 1, 2))
    assert first == again != other
    for name in ("conv", min(set(CLASSES) - set(RULES))):
        aimed = generate(0, 10, [name], [], tmp_path)
        assert aimed and all(f"'class': '{name}'" in network.text for network in aimed)


def test_no_sample_hides_or_repeats_another():
    samples = [item.text for name, item in corpus.texts().items() if "layers/" in name and not name.endswith("trained")]
    assert len(samples) == sum(len(sample.situations) for sample in SAMPLES)
    assert [text for text, count in Counter(samples).items() if count > 1] == []
