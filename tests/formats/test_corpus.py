import hashlib

import pytest

import tfinspect
from tests.data import CORPUS, corpus_with, needs_data
from tfinspect.formats.graphs import read_graph
from tfinspect.formats.protos import CompactGraph


@corpus_with("tensors")
def test_checkpoint_lists_and_reads_bit_for_bit(item, truth, cli):
    listed = {each["key"]: (each["shape"], each["dtype"]) for each in cli("ls", item, "--json").json["tensors"]}
    assert listed == {key: (each["shape"], each["dtype"]) for key, each in truth["tensors"].items()}
    store = tfinspect.open(item / truth["checkpoint"])
    for key, expected in truth["tensors"].items():
        if "tf_error" in expected:
            with pytest.raises(tfinspect.DamageError, match="missing"):
                store[key]
        elif expected["sha256"]:
            assert hashlib.sha256(store[key].tobytes()).hexdigest() == expected["sha256"], key
        else:
            assert list(store[key].shape) == expected["shape"]


@corpus_with("nodes")
def test_graph_has_the_nodes_that_tensorflow_counts(item, truth):
    for name, expected in {truth["graph"]: truth, **truth.get("other_graphs", {})}.items():
        assert len(CompactGraph.FromString(read_graph(str(item / name)).graph_def).node) == expected["nodes"]


@needs_data
@pytest.mark.parametrize(
    "item", [*CORPUS.glob("tf1-*"), *CORPUS.glob("v1-*"), *CORPUS.glob("sm1-[hr]*")], ids=lambda item: item.name
)
def test_checkpoint_is_right_for_its_own_graph(item):
    report = tfinspect.check(item, item)
    assert (report.verdict, report.causes) == ("right", ())


@needs_data
@pytest.mark.parametrize("graph", ["graph.pbtxt", "events.out.tfevents.1491822491.host.06", "eval_score"])
def test_estimator_checkpoint_fits_each_graph_that_it_logged(graph):
    item = CORPUS / "tf1-iris-estimator-restarts"
    assert tfinspect.check(item, item / graph).verdict == "right"


@needs_data
def test_index_without_data_lists_checks_and_says_so(cli):
    assert "Git LFS pointer" in cli("ls", CORPUS / "nodata-bert-lfs").words
    item = CORPUS / "nodata-savedmodel-sentiment"
    report = tfinspect.check(item, item)
    assert report.verdict == "fails"
    assert "is missing" in report.causes[0].text
    assert {row.status for row in report.variables} == {"ok"}


@needs_data
def test_ls_says_what_each_variable_is(cli):
    words = cli("ls", CORPUS / "tf1-udacity-lenet").words
    assert "Variable_2 * [5,5,6,16] float32 9.6 kB kernel of the 2nd Conv2D" in words
    assert "123,412 parameters. 20 weights, 20 optimizer slots and 2 optimizer variables" in words


@corpus_with("weights")
def test_keras_file_lists_and_reads_bit_for_bit(item, truth, cli):
    for name, expected in {truth["keras"]: truth, **truth.get("other_keras", {})}.items():
        listed = {
            each["key"]: [each["shape"], each["dtype"]] for each in cli("ls", item / name, "--json").json["tensors"]
        }
        store = tfinspect.open(item / name)
        for key, weight in expected["weights"].items():
            assert listed.pop(key) == [weight["shape"], weight["dtype"]]
            assert hashlib.sha256(store[key].tobytes()).hexdigest() == weight["sha256"]
        assert not listed


@needs_data
@pytest.mark.parametrize(
    "name", ["sm2-half-plus-two", "sm2-regression-rust", "sm2-java-functions", "keras3-lstm", "keras2-adam"]
)
def test_whole_model_is_right_for_itself(name):
    assert tfinspect.check(CORPUS / name, CORPUS / name).verdict == "right"
