import ast

from support import PINNED, ROOT, write_config

from shapeguard.golden.folder import Goldens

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
