import ast
import re

from support import PINNED, ROOT, causes, compare_sides, write_config

from shapeguard.golden.folder import Goldens
from shapeguard.returnn import corpus

NOT_COVERED = {
    "kenlm": "it compiles KenLM, which is in a submodule that releases lack, and reads a language model",
    "fill_unused": "its constructor calls tf.expand_dims(dim=...), which TensorFlow 2 rejects",
    "swap_time_feature": "its constructor transposes an output that is not there yet",
    "unsegment_input": "its constructor gives int64 lengths, which RETURNN rejects",
    "mask_based_gevbeamforming": "it imports tfSi6Proc, which RETURNN does not ship",
    "mask_based_mvdrbeamforming": "it imports tfSi6Proc, which RETURNN does not ship",
    "parametric_wiener_filter": "it imports tfSi6Proc, which RETURNN does not ship",
}


def test_the_models_give_the_values_of_their_goldens(sg):
    """Those that need no native op, as compiling one takes half a minute."""
    parts = [f"builtin:models/{name}" for name in ("conformer", "conv_frontend", "transformer")]
    result = sg.json(
        "diff",
        *parts,
        "builtin:layers/cond",
        "builtin:frontend/conformer",
        "--rev",
        PINNED,
        "--golden",
        ROOT / "golden",
        "--values",
    )
    assert {(case["status"], case["values"]) for case in result.json["cases"]} == {("same", True)}


def test_the_corpus_covers_the_layer_classes(sg, work):
    listing = "from returnn.tf.layers.basic import get_layer_class_name_list\n"
    listing += f"print(get_layer_class_name_list(), file=open({str(work / 'names')!r}, 'w'), flush=True)"
    assert sg("show", write_config(work / "list.config", before=listing), "--rev", PINNED, "--mode", "train").code == 0
    registered = set(ast.literal_eval((work / "names").read_text()))
    goldens = Goldens(ROOT / "golden")
    snapshots = goldens.read(goldens.names())
    # An alias such as `hidden` is recorded as the class that it stands for, and shows in its golden's name.
    built = {slot.name.rpartition("/")[2] for slot, snapshot in snapshots.items() if snapshot.layers}
    built |= {layer.layer_class for snapshot in snapshots.values() for layer in snapshot.layers}
    assert registered - built == NOT_COVERED.keys()
    assert len(registered & built) >= 0.95 * len(registered)


LOSSES_NOT_COVERED = {
    "sprint": "it calls RASR",
    "fast_bw": "it calls RASR",
    "via_layer": "it needs the loss of a fast_bw layer",
    "bleu": "it only scores, with a native op of its own",
    "search_score": "it only reports the score of a search",
    "deep_clustering": "it needs masks of sources as its target",
    "triplet_loss": "it needs a batch that is made of triplets",
    "sampling_loss": "its candidates are drawn by an op whose draws cannot be fixed",
}
FUNCTIONS_NOT_COVERED = {
    "it reads or sets a global switch": """batch_norm_distributed_default dropout_broadcast_default get_amp_policy
        get_current_control_flow_ctx get_default_array_index_dtype get_default_device get_default_dim_size_device
        get_default_float_dtype get_default_int_dtype get_random_state get_raw_tensor_type get_run_ctx_step
        get_selected_backend get_static_step_based_seed is_backend_raw_tensor_dim_tag_independent is_executing_eagerly
        is_static_traceable reset_step_random_state select_backend select_backend_numpy select_backend_tf
        select_backend_returnn_layers_tf select_backend_torch set_amp_policy set_amp_policy_ctx set_default_device
        set_default_device_ctx set_default_float_dtype set_default_float_dtype_ctx set_parameter_copy_behavior_ctx
        set_random_seed set_random_state set_static_traceable set_static_traceable_ctx static_traceable_generation
        use_mask_default init_forward_step_run_ctx init_train_step_run_ctx""",
    "it computes no tensor": """assert_ build_dict build_from_dict dim_match_priority_when_needed is_float_dtype
        is_packed is_parametrized remove_parametrization""",
    "other samples call it": """SelfAttentionBase calc_conv_out_length calc_transposed_conv_out_length copy_to_device
        make_conv_out_spatial_dims make_transposed_conv_out_spatial_dims register_parametrization""",
    "it serves the backends that build a graph": """amp_cast_compute amp_cast_float32 control_flow_ctx
        get_tensor_consumers get_tensor_dependencies walk_tensor_consumers""",
    "it needs a native op, which RETURNN compiles anew for each build": """ctc_best_path ctc_durations_from_path
        ctc_no_label_loop_blank_durations_from_path edit_distance""",
    "only the engine's packed batches use it": "pack_import packed_flat_content",
    "it takes a gradient of its own, or turns them off, which eval does not allow": """gradient set_requires_gradient
        stop_gradient_scope""",
}
LISTING = """
import inspect, returnn.frontend as rf
from returnn.tf.layers import basic
def is_public(name, item):
    is_module = inspect.isclass(item) and issubclass(item, rf.Module)
    return name[0] != "_" and (inspect.isfunction(item) or is_module) and item.__module__.startswith("returnn")
losses = [item.class_name for item in vars(basic).values() if inspect.isclass(item) and issubclass(item, basic.Loss)]
with open({path!r}, "w") as file:
    print(([name for name, item in vars(rf).items() if is_public(name, item)], list(filter(None, losses))), file=file)
"""


def test_the_corpus_covers_the_losses_and_the_frontend(sg, work):
    config = write_config(work / "list.config", before=LISTING.format(path=str(work / "names")))
    assert sg("show", config, "--rev", PINNED, "--mode", "train").code == 0
    functions, losses = map(set, ast.literal_eval((work / "names").read_text()))
    texts = "".join(item.text for item in corpus.texts().values())
    assert functions - set(re.findall(r"\brf\.(\w+)", texts)) == set(" ".join(FUNCTIONS_NOT_COVERED.values()).split())
    assert losses - set(re.findall(r"""["']loss["']: ["'](\w+)""", texts)) == LOSSES_NOT_COVERED.keys()


# The other versions reject configs (1 to 5, 7, 8, 11, 13, 14, 16, 22), permute axes (9, 18) or concern datasets (26).
SHOWS_VERSION = {
    6: ("layers/merge_dims@reversed.plain", "values"),
    10: ("layers/conv@plain", "params"),
    12: ("layers/batch_norm@plain", "params"),
    15: ("optimizers/nadam@plain", "update"),
    17: ("layers/rec@with_zoneout.plain", "values"),
    19: ("frontend/random@attention.plain", "random"),
    20: ("frontend/blocks@language_model.plain", "values"),
    21: ("frontend/arrays@pad.plain", "lengths"),
    23: ("frontend/convolution@functions.plain", "values"),
    24: ("frontend/convolution@functions.plain", "values"),
    25: ("frontend/arrays@scatter_filled.plain", "values"),
    27: ("frontend/norms@autocast.plain", "dtype"),
    28: ("frontend/random@specaugment.plain", "values"),
    29: ("frontend/blocks@conformer.plain", "values"),
    30: ("losses/ctc@native.plain", "gradient"),
}


def test_a_sample_shows_each_behavior_version_that_changes_results(sg, work):
    for version, (name, _) in SHOWS_VERSION.items():
        setting = f"\nbehavior_version = {version} - 1 + config.int('side', 1)\n"
        (work / f"{version}.config").write_text(corpus.texts()[f"builtin:{name}"].text + setting)
    cases = compare_sides(sg, {})
    for version, (_, kind) in SHOWS_VERSION.items():
        assert kind in {found for _, found in causes(cases[str(version)]["changes"])}, version
    # The order in which a race happens to go is no change of any layer.
    assert [change["after"] for change in cases["15"]["changes"]] == ["accumulation may read the next step 0"]
