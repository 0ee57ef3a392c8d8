"""Signal processing, and segmental models."""

from shapeguard.returnn.configtext import code
from shapeguard.returnn.corpus.given import PROJECTED
from shapeguard.returnn.corpus.sample import FRAMEWISE, SEQUENCE, LayerOptions, layer, sample

_USUAL = "plain versioned time_major"
_SAMPLES = {"samples": layer("reduce", mode="max", axes="F")}
_CHANNELS = {"channels": layer("slice", axis="F", slice_end=2)}
# Some classes lose their static sizes unless TensorFlow knows the whole shape of their input. This is that of --values.
_FIXED = {"fixed": layer("eval", eval="tf.ensure_shape(source(0), (3, 17, 8))")}
_STFT = {**_SAMPLES, "stft": layer("stft", "samples", frame_shift=2, frame_size=8)}
_SPECTRUM = {**_FIXED, "spectrum": layer("cast", "fixed", dtype="complex64")}
_TO_REAL: LayerOptions = {"n_out": 16, "out_type": {"dtype": "float32"}}
_TWO_RESOLUTIONS: LayerOptions = {"frame_shift": 2, "frame_sizes": [8, 4], "fft_sizes": [8, 4], "nr_of_channels": 2}
_ONE_RESOLUTION: LayerOptions = {"frame_shift": 2, "frame_size": 8, "fft_size": 8, "nr_of_channels": 2}


def _declared(*shape: int | None) -> dict[str, str]:
    """Give the output of a class whose `get_out_data_from_opts` raises, so that its constructor is still guarded."""
    return code(f"Data(name='declared', shape={shape}, dim={shape[-1]})")


SAMPLES = [
    sample("alternating_real_to_complex", "plain versioned", "fixed", n_out=4, given=_FIXED),
    sample("batch_median_pooling", "plain", pool_size=2, output=_declared(None, 8)),
    sample("complex_linear_projection", _USUAL, nr_of_filters=3),
    sample("complex_to_alternating_real", "plain versioned", "spectrum", **_TO_REAL, given=_SPECTRUM),
    sample("dct", FRAMEWISE, but="two_dynamic loop beam_loop"),
    sample("first_t_frames_noise_estimator", _USUAL, nr_of_frames=2, n_out=8),
    sample("istft", SEQUENCE, "stft", frame_shift=2, frame_size=8, given=_STFT, but="two_dynamic"),
    sample("mel_filterbank", _USUAL, fft_size=14, nr_of_filters=3, n_out=3, but="time_major"),
    sample("multichannel_multiresolution_stft_layer", _USUAL, "channels", **_TWO_RESOLUTIONS, given=_CHANNELS),
    sample("multichannel_stft_layer", _USUAL, "channels", **_ONE_RESOLUTION, given=_CHANNELS),
    sample("signal_masking", _USUAL, signal="x", mask="y", n_out=8, given=PROJECTED),
    sample("split_concatenated_multichannel", _USUAL, nr_of_channels=2),
    sample("stft", SEQUENCE, "samples", frame_shift=2, frame_size=8, given=_SAMPLES, but="two_dynamic"),
    sample("tile_features", "plain", "fixed", repetitions=2, output=_declared(17, 16), given=_FIXED),
    sample("apply_length_distribution", _USUAL, ["x", "y"], given={"y": layer("softmax", n_out=1)}),
    sample("classes_to_length_distribution", "sparse", window=3, output=_declared(None, 3)),
    sample("classes_to_length_distribution_global", "sparse", window=3, output=_declared(None, 3)),
    sample("classes_to_segments", "sparse", num_classes=8, window=3, output=_declared(None, 8)),
    sample("flatten_time", "plain", "fixed", output=_declared(None, 136), given=_FIXED),
    sample("normalize_length_scores", _USUAL),
    sample("segment_alignment", "sparse", num_classes=8, window=3, output=_declared(None, 8)),
    sample("segment_input", "plain", window=3, output=_declared(None, 8)),
]
