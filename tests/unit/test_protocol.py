"""The messages between the host and the probe, and whose fault an exception in the probe is."""

import errno

import msgspec
import pytest
from hypothesis import given
from nets import snapshots

from shapeguard.probe import failure
from shapeguard.probe.protocol.messages import Build, BuildRequest, Job, Limits, Reply, Signature, encode


@given(snapshots())
def test_a_reply_arrives_as_it_was_sent(snapshot):
    reply = Reply(3, Build(snapshot, {"a": Signature(["T"], [])}, loader="netdict"))
    assert msgspec.json.decode(encode(reply), type=Reply) == reply


def test_a_request_arrives_as_it_was_sent_and_a_misspelt_key_is_an_error():
    job = Job("a", ".", "netdict", "train", "laws", [], [], [], values=True, up_to=["output"])
    request = BuildRequest([job], Limits(2, 1.5, 4))
    assert BuildRequest.decode(encode(request)) == request
    with pytest.raises(TypeError, match="valuse"):
        BuildRequest.decode(encode(request).replace(b"values", b"valuse"))


def test_a_signature_counts_a_dim_as_often_as_a_tensor_has_it():
    time, feature = ("time", "T"), ("feature", "F=4")
    assert Signature.between([[time, feature], [time]], [time, ("time", "?")]) == (["F=4"], ["?"])


@pytest.mark.parametrize("error", [KeyError("x"), SystemExit(0), FileNotFoundError(errno.ENOENT, "absent")])
def test_an_exception_in_the_configs_code_is_a_failure_of_the_config(error):
    with pytest.raises(failure.ConfigFailure) as caught, failure.config_code(lambda frame: frame.f_locals.get("name")):
        name = "output"
        raise error
    assert (caught.value.error, caught.value.layer) == (error, name)


@pytest.mark.parametrize("error", [MemoryError(), OSError(errno.ENOSPC, "full"), failure.MachineError("no compiler")])
def test_a_failure_of_the_machine_is_not_the_configs(error):
    with pytest.raises(type(error)), failure.config_code():
        raise error
