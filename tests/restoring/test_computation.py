"""Where only a setting changed, the verdict stands, and the report says what changed where."""

import json

import keras
import pytest
import tensorflow as tf

import tfinspect
from tests.graphs import export, layer, net, save, scoped, v1, variable
from tests.keras_formats import each_keras_format
from tfinspect.views.recording import read_report

pytestmark = pytest.mark.usefixtures("here")


def convnet(activation=tf.nn.relu, epsilon=1e-3, stride=1, padding="SAME", scale=255.0, last=tf.nn.softmax, train=True):
    def build():
        x = v1.placeholder(tf.float32, [None, 8, 8, 4], "x") / scale
        x = tf.nn.conv2d(x, variable(3, 3, 4, 4), stride, padding)
        x = tf.nn.batch_normalization(x, *(variable(4) for _ in range(4)), epsilon)
        x = activation(layer(4, 4)(tf.reduce_mean(tf.tanh(x), [1, 2])))
        probabilities = last(layer(4, 2)(x))
        if train:
            loss = tf.reduce_mean(tf.square(probabilities - v1.placeholder(tf.float32, [None, 2], "y")))
            v1.summary.scalar("sparsity", tf.nn.zero_fraction(x))
            v1.train.GradientDescentOptimizer(0.1).minimize(loss + tf.nn.l2_loss(v1.global_variables()[0]))

    return build


@pytest.mark.parametrize(
    ("change", "sentence"),
    [
        ({"activation": tf.nn.elu}, "In the 1st MatMul (Variable_5), activation is elu, and was relu."),
        ({"activation": tf.identity}, "In the 1st MatMul (Variable_5), activation is none, and was relu."),
        ({"epsilon": 1e-5}, "epsilon is 1e-05, and was 0.001."),
        ({"stride": 2}, "In the Conv2D (Variable), strides is 2, and was 1."),
        ({"padding": "VALID"}, "In the Conv2D (Variable), padding is valid, and was same."),
        ({"scale": 127.5}, "In truediv, input 1 is 127.5, and was 255.0."),
        ({"last": tf.sigmoid}, "Sigmoid"),
    ],
)
def test_a_setting_of_a_graph(change, sentence, cli):
    save(convnet())
    result = cli("check", "old", export(convnet(**change)))
    assert result.status == 0 and sentence in " ".join(result.out.split("\n\n")[0].split())
    report = tfinspect.check("old", "new.meta")
    assert (report.verdict, report.computation, len(report.differences)) == ("right", "differs", 1)


def test_names_order_losses_and_summaries_do_not_count():
    save(convnet())
    report = tfinspect.check("old", export(scoped("tower", convnet(train=False))))
    assert (report.computation, report.differences) == ("same", ())
    save(net(), "plain/model")
    assert tfinspect.check("plain", export(net(order=(1, 0, 2)))).computation == "same"
    assert tfinspect.check("plain", export(net(classes=5))).computation == "differs"


def test_it_is_unknown_without_the_saved_graph():
    save(convnet(), write_meta_graph=False)
    assert tfinspect.check("old", export(convnet(stride=2))).computation == "unknown"


def keras_convnet(library, activation="relu", epsilon=1e-3, strides=1, rate=0.1):
    layers = library.layers
    stack = [layers.Conv2D(4, 3, strides, "same", name="conv"), layers.BatchNormalization(epsilon=epsilon, name="norm")]
    stack += [layers.GlobalAveragePooling2D(), layers.Dense(4, activation), layers.Dropout(rate, name="drop")]
    return library.Sequential([library.Input((8, 8, 4)), *stack, layers.Dense(2)])


@each_keras_format
def test_a_setting_of_a_keras_model(saving):
    path = saving.save(keras_convnet(saving.library))

    def against(**change):
        report = tfinspect.check(path, keras_convnet(saving.library, **change))
        return report.verdict, report.computation, *report.differences

    assert against() == ("right", "same")
    assert against(epsilon=1e-5) == ("right", "differs", "In norm, epsilon is 1e-05, and was 0.001.")
    assert against(strides=2) == ("right", "differs", "In conv, strides is 2, and was 1.")
    assert against(rate=0.5) == ("right", "differs", "In drop, rate is 0.5, and was 0.1.")
    verdict, computation, sentence = against(activation="tanh")
    assert (verdict, computation) == ("right", "differs") and sentence.endswith("activation is tanh, and was relu.")


def test_a_port_can_show_a_difference_but_not_that_there_is_none():
    def ported(epsilon):
        model = keras_convnet(keras, epsilon=epsilon)
        layers = [keras.layers.Conv2D(4, 3, padding="same", use_bias=False), model.layers[1]]
        return keras.Sequential([keras.Input((8, 8, 4)), *layers, keras.layers.Activation("tanh"), *model.layers[2:]])

    save(convnet())
    assert tfinspect.check("old", ported(1e-3)).computation == "unknown"
    assert tfinspect.check("old", ported(1e-5)).differences == ("In norm, epsilon is 1e-05, and was 0.001.",)


def test_a_report_that_was_recorded_without_the_field_opens(here):
    save(convnet())
    folder = here / tfinspect.record(tfinspect.check("old", export(convnet(stride=2))), "logs")
    (path,) = folder.glob("*.json")
    assert read_report(str(path)).computation == "differs"
    stored = json.loads(path.read_text())
    del stored["report"]["computation"], stored["report"]["differences"]
    path.write_text(json.dumps(stored))
    assert read_report(str(path)).computation == "unknown"
